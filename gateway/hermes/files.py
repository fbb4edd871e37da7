"""Files that are copied as they are."""

import hashlib
import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from core.agent.persona import DEFAULT_SOUL
from core.base.text import Phrase
from gateway.hermes.migration import (
    Fingerprints,
    Migration,
    decide_import,
    load_all_fingerprints,
    load_fingerprints,
    save_fingerprints,
    unreadable_reason,
)

SETTINGS_FILES = ("config.yaml", ".env")
SINGLE_FILES = (*SETTINGS_FILES, "SOUL.md", "profile.yaml", "active_profile")
FOLDERS = ("skills", "scripts", "cron/output")

FileContent = Path | bytes | str  # a file to copy, what to write, or where a link is to lead


async def import_files(move: Migration) -> None:
    """Single files are read through links, or an edit here would change Hermes's."""
    single = [(name, move.source / name) for name in SINGLE_FILES if (move.source / name).is_file()]
    await copy_files(move, single)
    for folder in FOLDERS:
        await copy_files(move, walk_folder(move, folder))


def walk_folder(move: Migration, folder: str | Path) -> Iterator[tuple[str, FileContent]]:
    top, source = (move.source / folder).resolve(), move.source.resolve()
    for parent, folders, names in os.walk(top):
        for path in (Path(parent, name) for name in sorted(folders + names)):
            name = str(folder / path.relative_to(top))
            if not path.is_symlink():
                yield from [(name, path)] if path.is_file() else []
            elif (target := Path(os.path.realpath(path))).is_relative_to(top):
                yield name, os.path.relpath(target, parent)
            elif target.is_relative_to(source):
                move.report_skipped(name, Phrase("It is a link to another part of Hermes's home."))
            else:
                yield name, str(target)


async def copy_files(move: Migration, files: Iterable[tuple[str, FileContent]]) -> None:
    earlier, marks = await move.services.db.read(lambda tx: load_all_fingerprints(tx, "file")), {}
    for name, content in files:
        key = os.fsencode(name).decode(errors="backslashreplace")
        try:
            theirs, ours = _fingerprint(content), _local_fingerprint(move, name)
            if theirs != ours:
                if not move.should_import(key, decide_import(earlier.get(key), theirs, ours)):
                    continue
                if not move.is_dry_run or name in SETTINGS_FILES:
                    _write(move.services.home.path, name, content)
                move.report.imported["files"] += 1
            marks[key] = Fingerprints(theirs, theirs)
        except (PermissionError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            move.report_skipped(key, unreadable_reason(error))
        move.progress(Phrase("Copied {count} files…", count=move.report.imported["files"]))
    await move.services.db.write(lambda tx: save_fingerprints(tx, "file", marks))


async def edit_config(move: Migration, key: str, value: object) -> bool:
    """Only one that is still as the import left it, and the edit does not count as a change made here."""
    services, file = move.services, move.services.home.config_file
    earlier = await services.db.read(lambda tx: load_fingerprints(tx, "file", file.name))
    if file.exists() and not (earlier and earlier.ours == _fingerprint(file)):
        return False
    services.profiles.edit(services.home.profile, {key: value})
    marks = Fingerprints(earlier.theirs if earlier else "", _fingerprint(file))
    await services.db.write(lambda tx: save_fingerprints(tx, "file", {file.name: marks}))
    return True


def _fingerprint(content: FileContent) -> str:
    if isinstance(content, str):
        return f"link:{_fingerprint(os.fsencode(content))}"
    with _open(content) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _local_fingerprint(move: Migration, name: str) -> str | None:
    path = move.home.config_file if name == "config.yaml" else move.home.path / name
    if path.is_symlink():
        return _fingerprint(str(path.readlink()))
    if not path.is_file():
        return "other" if path.exists() else None
    is_untouched = name == "SOUL.md" and path.read_bytes().strip() == DEFAULT_SOUL.strip().encode()
    return None if is_untouched else _fingerprint(path)


def _open(content: Path | bytes) -> io.BufferedReader | io.BytesIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _write(home: Path, name: str, content: FileContent) -> None:
    (path := home / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    below_top = home.joinpath(*Path(name).parts[:1]).resolve().joinpath(*Path(name).parts[1:-1])
    if path.parent != home and path.parent.resolve() != below_top:
        raise NotADirectoryError("a link here stands where its folder would be")
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as folder:
        draft = Path(folder, "file")
        if isinstance(content, str):
            draft.symlink_to(content)
        else:
            with _open(content) as original, draft.open("wb") as copy:
                shutil.copyfileobj(original, copy)
            draft.chmod(0o600 | (content.stat().st_mode & 0o100 if isinstance(content, Path) else 0))
        draft.replace(path)
