"""Copies a SQLite database that may be in use, and writes nothing in it or beside it."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from core.base.errors import UserError

SIDE_FILES = ("-wal", "-shm", "-journal")
_MAX_ATTEMPTS = 5


def snapshot(source: Path, target: Path) -> None:
    """`target` becomes one file with all that was committed, the rows in a `-wal` included. It blocks."""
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
    with (
        contextlib.closing(sqlite3.connect(f"{source.as_uri()}?mode=ro&readonly_shm=1", uri=True)) as original,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        original.backup(copy)


def _copy_idle(source: Path, target: Path) -> bool:
    """Even a reader would make a `-shm` file here, so the bytes are copied. False if someone wrote meanwhile."""
    before = _sizes_and_mtimes(source)
    for suffix in before.keys() - {"-shm"} | {""}:
        shutil.copyfile(_with_suffix(source, suffix), _with_suffix(target, suffix))
    return _sizes_and_mtimes(source) == before


def _sizes_and_mtimes(database: Path) -> dict[str, tuple[int, int]]:
    found = {suffix: path.stat() for suffix in ("", *SIDE_FILES) if (path := _with_suffix(database, suffix)).exists()}
    return {suffix: (status.st_size, status.st_mtime_ns) for suffix, status in found.items()}


def _with_suffix(database: Path, suffix: str) -> Path:
    return database.with_name(database.name + suffix)
