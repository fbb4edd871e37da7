"""Background tasks: who owns them, how they take turns, and how they wait out a bad disk."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from core.storage.sqlite import Database, StorageFailure, Tx

T = TypeVar("T")
log = logging.getLogger(__name__)


class Tasks:
    """Like a `TaskGroup`, except that one task's failure is logged and leaves the others running."""

    def __init__(self) -> None:
        self._live: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
        self._live.add(task)
        task.add_done_callback(self._reap)
        return task

    def store(self, db: Database, work: Callable[[Tx], object]) -> None:
        """A write that nobody waits for, and that a full or locked disk only delays."""
        self.start(persistently(lambda: db.write(work)))

    async def finished(self) -> None:
        while self._live:
            await asyncio.wait(self._live)

    async def cancel(self) -> None:
        while self._live:
            for task in self._live:
                task.cancel()
            await asyncio.wait(self._live)

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._live.discard(task)
        if not task.cancelled() and (error := task.exception()):
            is_foreseen = isinstance(error, StorageFailure)
            log.error("%s failed: %s", task.get_name(), error, exc_info=None if is_foreseen else error)


class Locks:
    """One lock for each key, kept only while it is in use."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


async def is_set_within(event: asyncio.Event, seconds: float | None) -> bool:
    """`asyncio.wait_for` would lose a cancellation that came just as the event was set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def persistently(attempt: Callable[[], Awaitable[T]]) -> T:
    """For a write that nobody is left to retry: wait out a full or locked disk."""
    delay = 0.25
    while True:
        try:
            return await attempt()
        except StorageFailure as error:
            log.error("%s Trying again in %g s.", error, delay)
        await asyncio.sleep(delay)
        delay = min(2 * delay, 30)
