"""Copies a SQLite database that may be in use, without writing to it or to its folder."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from core.base.errors import UserError

SIDE_FILES = ("-wal", "-shm", "-journal")
_MAX_ATTEMPTS = 5


def snapshot(source: Path, target: Path) -> None:
    """Copy everything committed in `source`, including its `-wal` file, into the single file `target`. This blocks."""
    source, cause = source.resolve(), "it keeps changing"
    for _ in range(_MAX_ATTEMPTS):
        for suffix in ("", *SIDE_FILES):
            _with_suffix(target, suffix).unlink(missing_ok=True)
        try:
            if _with_suffix(source, "-shm").exists() and _with_suffix(source, "-wal").exists():
                _copy_live(source, target)
            elif not _copy_idle(source, target):
                continue
            with contextlib.closing(sqlite3.connect(target)) as copy:
                copy.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return
        except (sqlite3.Error, FileNotFoundError) as error:
            cause = str(error)
    raise UserError("Cannot copy the database {path}: {cause}.", path=str(source), cause=cause)


def _copy_live(source: Path, target: Path) -> None:
    """Copy a database that a process has open, with SQLite's backup API."""
    with (
        contextlib.closing(sqlite3.connect(f"{source.as_uri()}?mode=ro&readonly_shm=1", uri=True)) as original,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        original.backup(copy)


def _copy_idle(source: Path, target: Path) -> bool:
    """Copy the files of a database that no process has open. Return False if they changed during the copy.

    SQLite is not used here, because even a reader would create a `-shm` file beside the source.
    """
    before = _sizes_and_mtimes(source)
    # The main file is always copied, so that a missing one raises. SQLite rebuilds the `-shm` file.
    for suffix in {"", *before} - {"-shm"}:
        shutil.copyfile(_with_suffix(source, suffix), _with_suffix(target, suffix))
    return _sizes_and_mtimes(source) == before


def _sizes_and_mtimes(database: Path) -> dict[str, tuple[int, int]]:
    found = {}
    for suffix in ("", *SIDE_FILES):
        path = _with_suffix(database, suffix)
        if path.exists():
            status = path.stat()
            found[suffix] = status.st_size, status.st_mtime_ns
    return found


def _with_suffix(database: Path, suffix: str) -> Path:
    return database.with_name(database.name + suffix)
