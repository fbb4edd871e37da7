"""Files that are copied as they are."""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from core.agent.persona import DEFAULT_SOUL
from core.text import Phrase
from gateway.hermes.move import Marks, Move, judge, recall, recall_all, remember, unreadable

SETTINGS = ("config.yaml", ".env")
SINGLE = (*SETTINGS, "SOUL.md", "profile.yaml", "active_profile")
FOLDERS = ("skills", "scripts", "cron/output")

Content = Path | bytes | str  # a file to copy, what to write, or where a link is to lead


async def bring(move: Move) -> None:
    """Single files are read through links, or an edit here would change Hermes's."""
    single = [(name, move.source / name) for name in SINGLE if (move.source / name).is_file()]
    await place(move, single)
    for folder in FOLDERS:
        await place(move, tree(move, folder))


def tree(move: Move, folder: str | Path) -> Iterator[tuple[str, Content]]:
    top, source = (move.source / folder).resolve(), move.source.resolve()
    for parent, folders, names in os.walk(top):
        for path in (Path(parent, name) for name in sorted(folders + names)):
            name = str(folder / path.relative_to(top))
            if not path.is_symlink():
                yield from [(name, path)] if path.is_file() else []
            elif (target := Path(os.path.realpath(path))).is_relative_to(top):
                yield name, os.path.relpath(target, parent)
            elif target.is_relative_to(source):
                move.leave(name, Phrase("It is a link to another part of Hermes's home."))
            else:
                yield name, str(target)


async def place(move: Move, files: Iterable[tuple[str, Content]]) -> None:
    earlier, marks = await move.services.db.read(lambda tx: recall_all(tx, "file")), {}
    for name, content in files:
        key = os.fsencode(name).decode(errors="backslashreplace")
        try:
            theirs, ours = _mark(content), _mark_here(move, name)
            if theirs != ours:
                if not move.should_bring(key, judge(earlier.get(key), theirs, ours)):
                    continue
                if not move.is_dry or name in SETTINGS:
                    _write(move.services.home.path, name, content)
                move.report.brought["files"] += 1
            marks[key] = Marks(theirs, theirs)
        except (PermissionError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            move.leave(key, unreadable(error))
        move.progress(Phrase("Copied {count} files…", count=move.report.brought["files"]))
    await move.services.db.write(lambda tx: remember(tx, "file", marks))


async def edit_config(move: Move, key: str, value: object) -> bool:
    """Only one that is still as the import left it, and the edit does not count as a change made here."""
    services, file = move.services, move.services.home.config_file
    earlier = await services.db.read(lambda tx: recall(tx, "file", file.name))
    if file.exists() and not (earlier and earlier.ours == _mark(file)):
        return False
    services.profiles.edit(services.home.profile, {key: value})
    marks = Marks(earlier.theirs if earlier else "", _mark(file))
    await services.db.write(lambda tx: remember(tx, "file", {file.name: marks}))
    return True


def _mark(content: Content) -> str:
    if isinstance(content, str):
        return f"link:{_mark(os.fsencode(content))}"
    with _opened(content) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _mark_here(move: Move, name: str) -> str | None:
    path = move.home.config_file if name == "config.yaml" else move.home.path / name
    if path.is_symlink():
        return _mark(str(path.readlink()))
    if not path.is_file():
        return "other" if path.exists() else None
    is_untouched = name == "SOUL.md" and path.read_bytes().strip() == DEFAULT_SOUL.strip().encode()
    return None if is_untouched else _mark(path)


def _opened(content: Path | bytes) -> io.BufferedReader | io.BytesIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _write(home: Path, name: str, content: Content) -> None:
    (path := home / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    below_top = home.joinpath(*Path(name).parts[:1]).resolve().joinpath(*Path(name).parts[1:-1])
    if path.parent != home and path.parent.resolve() != below_top:
        raise NotADirectoryError("a link here stands where its folder would be")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, "file")
        if isinstance(content, str):
            draft.symlink_to(content)
        else:
            with _opened(content) as original, draft.open("wb") as copy:
                shutil.copyfileobj(original, copy)
            draft.chmod(0o600 | (content.stat().st_mode & 0o100 if isinstance(content, Path) else 0))
        draft.replace(path)
