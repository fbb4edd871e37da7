"""Locks between processes. The kernel lets go of them, however a process ends."""

import asyncio
import contextlib
import fcntl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO, Any, BinaryIO


def hold(path: Path) -> BinaryIO:
    """A sign of life that lasts until this file is closed, in every process that has it, however they end."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = path.open("ab")
    fcntl.flock(file, fcntl.LOCK_SH)
    return file


def is_held(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return not try_lock(file)
    return False


@contextlib.asynccontextmanager
async def turn_at(path: Path) -> AsyncIterator[None]:
    """One holder at a time, in this process or another. Waiting holds no thread, so it can be cancelled."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("ab") as file:
        while not try_lock(file):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        yield


def try_lock(file: IO[Any], kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
