"""Helpers for background tasks: task groups, locks by key, waiting for events, and waiting out host faults."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Sequence
from typing import Any, NoReturn, TypeVar
from weakref import WeakValueDictionary

from core.base.faults import is_host_fault
from core.base.retry import Backoff
from core.storage.sqlite import Database, Tx

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_RETRY_SECONDS = 10


class Tasks:
    """A group of tasks. Unlike in a `TaskGroup`, one task's failure is logged and leaves the others running."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = _create_task(work)
        self._add(task)
        return task

    async def shield(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`. If the caller is cancelled, it goes on as one of this group's tasks."""
        task = _create_task(work)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            self._add(task)
            raise
        return task.result()

    def start_write(self, db: Database, work: Callable[[Tx], object]) -> None:
        """Write in the background, and retry for as long as the disk is full or the database is locked."""
        self.start(retry_storage(lambda: db.write(work)))

    async def join(self) -> None:
        """Wait until every task has finished, including those that start meanwhile."""
        while self._running:
            await asyncio.wait(self._running)

    async def cancel(self) -> None:
        """Cancel every task, including those that start meanwhile, and wait until they have finished."""
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)

    def _add(self, task: asyncio.Task[Any]) -> None:
        self._running.add(task)
        task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            is_expected = is_host_fault(error)
            log.error("%s failed: %s", task.get_name(), error, exc_info=None if is_expected else error)


def _create_task(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    return asyncio.create_task(work, name=getattr(work, "__qualname__", None))


class KeyedLocks:
    """One `asyncio.Lock` for each key. A lock is kept only while it is in use."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


async def wait_for_event(event: asyncio.Event, seconds: float | None) -> bool:
    """Wait for an event for at most `seconds`, and return whether it is set.

    `asyncio.wait_for` would lose a cancellation that arrived just as the event was set.
    """
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def check_repeatedly(check: Callable[[], Awaitable[float | None]], *events: asyncio.Event) -> NoReturn:
    """Call `check` now, and again whenever one of the events is set, until cancelled.

    `check` returns the seconds after which to call it even without an event, or None to wait for one.
    """
    while True:
        for event in events:
            event.clear()  # before the check, so that a change during it causes another
        await _wait_for_any(events, await check())


async def _wait_for_any(events: Sequence[asyncio.Event], seconds: float | None) -> None:
    waiters = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waiters, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for waiter in waiters:
            waiter.cancel()


async def retry_storage(attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt` until it meets no host fault, such as a `StorageError` or a lack of descriptors, with backoff."""
    backoff = Backoff(maximum=MAX_RETRY_SECONDS)
    while True:
        try:
            return await attempt()
        except Exception as error:
            if not is_host_fault(error):
                raise
            log.error("Trying again in %g s: %s", backoff.delay, error)
        await backoff.sleep()
