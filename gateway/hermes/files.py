"""Imports the files that are copied unchanged."""

import hashlib
import io
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from core.agent.persona import DEFAULT_SOUL
from core.base.files import draft_for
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
SINGLE_FILES = (*SETTINGS_FILES, "SOUL.md", "profile.yaml", "active_profile", "webhook_subscriptions.json")
FOLDERS = ("skills", "scripts", "cron/output")

FileContent = Path | bytes | str  # a file to copy, the bytes to write, or a link's target


async def import_files(migration: Migration) -> None:
    """Copy the settings files, skills, scripts and job output.

    If one of the single files is a link, its content is copied. Otherwise an edit here would change Hermes's file.
    """
    single = [(name, migration.source / name) for name in SINGLE_FILES if (migration.source / name).is_file()]
    await copy_files(migration, single)
    for folder in FOLDERS:
        await copy_files(migration, walk_folder(migration, folder))


def walk_folder(migration: Migration, folder: str | Path) -> Iterator[tuple[str, FileContent]]:
    """Yield each file and link under a folder of the Hermes home. Links to other parts of that home are skipped."""
    root, source = (migration.source / folder).resolve(), migration.source.resolve()
    for parent, folders, names in os.walk(root):
        for path in (Path(parent, name) for name in sorted(folders + names)):
            name = str(folder / path.relative_to(root))
            if not path.is_symlink():
                if path.is_file():
                    yield name, path
            elif (target := Path(os.path.realpath(path))).is_relative_to(root):
                yield name, os.path.relpath(target, parent)
            elif target.is_relative_to(source):
                migration.report_skipped(name, Phrase("It is a link to another part of Hermes's home."))
            else:
                yield name, str(target)


async def copy_files(migration: Migration, files: Iterable[tuple[str, FileContent]]) -> None:
    """Write files into Talaria's home, except those that are unchanged or were edited here."""
    previous = await migration.services.db.read(lambda tx: load_all_fingerprints(tx, "file"))
    fingerprints = {}
    for name, content in files:
        key = os.fsencode(name).decode(errors="backslashreplace")
        try:
            theirs, ours = _fingerprint(content), _local_fingerprint(migration, name)
            if theirs != ours:
                if not migration.should_import(key, decide_import(previous.get(key), theirs, ours)):
                    continue
                if not migration.is_dry_run or name in SETTINGS_FILES:  # later steps of a dry run read the settings
                    _write(migration.services.home.path, name, content)
                migration.report.imported["files"] += 1
            fingerprints[key] = Fingerprints(theirs, theirs)
        except (PermissionError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            migration.report_skipped(key, unreadable_reason(error))
        migration.progress(Phrase("Copied {count} files…", count=migration.report.imported["files"]))
    await migration.services.db.write(lambda tx: save_fingerprints(tx, "file", fingerprints))


async def edit_config(migration: Migration, key: str, value: object) -> bool:
    """Set a key in `config.yaml` unless the user has edited that file. Returns whether it did.

    A later import does not take this edit for the user's.
    """
    services, file = migration.services, migration.services.home.config_file
    previous = await services.db.read(lambda tx: load_fingerprints(tx, "file", file.name))
    if file.exists() and not (previous and previous.ours == _fingerprint(file)):
        return False
    services.profiles.edit(services.home.profile, {key: value})
    fingerprints = Fingerprints(previous.theirs if previous else "", _fingerprint(file))
    await services.db.write(lambda tx: save_fingerprints(tx, "file", {file.name: fingerprints}))
    return True


def _fingerprint(content: FileContent) -> str:
    if isinstance(content, str):
        return f"link:{_fingerprint(os.fsencode(content))}"
    with _open(content) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _local_fingerprint(migration: Migration, name: str) -> str | None:
    """Return the fingerprint of the file in Talaria's home. None means that there is nothing there to keep."""
    path = migration.home.config_file if name == "config.yaml" else migration.home.path / name
    if path.is_symlink():
        return _fingerprint(str(path.readlink()))
    if not path.is_file():
        return "other" if path.exists() else None
    is_untouched = name == "SOUL.md" and path.read_bytes().strip() == DEFAULT_SOUL.strip().encode()
    return None if is_untouched else _fingerprint(path)


def _open(content: Path | bytes) -> io.BufferedReader | io.BytesIO:
    return content.open("rb") if isinstance(content, Path) else io.BytesIO(content)


def _write(home: Path, name: str, content: FileContent) -> None:
    """Write a file or link atomically. Only a top-level folder on its path may be a link."""
    path = home / name
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    expected_parent = home.joinpath(*Path(name).parts[:1]).resolve().joinpath(*Path(name).parts[1:-1])
    if path.parent != home and path.parent.resolve() != expected_parent:
        raise NotADirectoryError("a link here stands where its folder would be")
    with draft_for(path) as draft:
        if isinstance(content, str):
            draft.symlink_to(content)
        else:
            with _open(content) as original, draft.open("wb") as copy:
                shutil.copyfileobj(original, copy)
            executable_bit = content.stat().st_mode & stat.S_IXUSR if isinstance(content, Path) else 0
            draft.chmod(0o600 | executable_bit)
