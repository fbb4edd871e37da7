"""File locks between processes. The kernel releases them however a process ends."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO

POLL_SECONDS = 0.02


def acquire(path: Path, *, exclusive: bool = False) -> BinaryIO:
    """Lock a file until the returned handle is closed, in this process and in every child that inherits it."""
    file = _open(path)
    fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
    return file


def try_acquire(path: Path) -> BinaryIO | None:
    """Like an exclusive `acquire`, but return None at once if the file is locked."""
    file = _open(path)
    if _try_lock(file, fcntl.LOCK_EX):
        return file
    file.close()
    return None


def is_locked(path: Path, *, exclusive: bool = False) -> bool:
    """Whether any process has locked the file. With `exclusive`, only an exclusive lock counts."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return not _try_lock(file, fcntl.LOCK_SH if exclusive else fcntl.LOCK_EX)
    return False


async def acquire_async(path: Path, poll_seconds: float = POLL_SECONDS) -> BinaryIO:
    """Like an exclusive `acquire`, against other tasks too. The wait blocks no thread, so it can be cancelled."""
    while (file := try_acquire(path)) is None:  # noqa: ASYNC110
        await asyncio.sleep(poll_seconds)
    return file


@contextlib.asynccontextmanager
async def lock_file_async(path: Path, poll_seconds: float = POLL_SECONDS) -> AsyncIterator[None]:
    """Hold the lock of `acquire_async` until the block ends."""
    with await acquire_async(path, poll_seconds):
        yield


@contextlib.contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Lock an existing folder exclusively, which leaves no lock file in it. The wait blocks the thread."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _open(path: Path) -> BinaryIO:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path.open("ab")


def _try_lock(file: BinaryIO, operation: int) -> bool:
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
