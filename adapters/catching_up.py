"""For platforms that keep no queue for a bot that is away, so that what it missed must be read from history."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NoReturn, TypeVar

from core.chat.adapter import Link, Offline, Throttled, Unsure
from core.retry import Backoff
from core.storage.sqlite import StorageFailure
from core.tasks import persistently

T = TypeVar("T")
log = logging.getLogger(__name__)

LAG_SECONDS = 1  # lets a message that was overtaken on the way arrive before its place is passed
_PREFIX = "read:"


class Bookmarks:
    """How far the bot has read in each server.

    A message's place is a number that grows with time across all channels, so one marks a whole server.
    """

    def __init__(self, link: Link, notes: dict[str, str]) -> None:
        self._link = link
        self._saved = {int(key.removeprefix(_PREFIX)): int(at) for key, at in notes.items() if key.startswith(_PREFIX)}
        self._newest: dict[int, int] = {}
        self._unread: dict[int, list[int]] = defaultdict(list)  # places that a bookmark may not pass
        self._moved = asyncio.Event()

    def place(self, server: int) -> int | None:
        return self._saved.get(server)

    async def begin(self, server: int, now: int) -> None:
        """What was said before the bot first connected is not for it."""
        if server not in self._saved:
            await persistently(partial(self._write, server, now))

    def hold(self, server: int, place: int) -> None:
        self._unread[server].append(place)

    def release(self, server: int, place: int) -> None:
        self._unread[server].remove(place)
        self._moved.set()

    @contextlib.contextmanager
    def passing(self, server: int, message: int) -> Iterator[None]:
        """Store the message inside. If that is cancelled, the next connection reads it again."""
        self.hold(server, message - 1)
        try:
            yield
        except Exception:  # it would fail again at every later catch-up
            log.exception("Message %d could not be read", message)
        self._newest[server] = max(self._newest.get(server, 0), message)
        self.release(server, message - 1)

    async def keep_saving(self) -> NoReturn:
        """One write a second at most, however busy the servers. The inbox drops what a crash makes us read twice."""
        try:
            while True:
                await self._moved.wait()
                self._moved.clear()
                newest = dict(self._newest)
                await asyncio.sleep(LAG_SECONDS)
                await persistently(partial(self._advance, newest))
        finally:
            with contextlib.suppress(StorageFailure):
                await self._advance(dict(self._newest))

    async def _advance(self, newest: dict[int, int]) -> None:
        for server, message in newest.items():
            place = min([message, *self._unread[server]])
            if place > self._saved.get(server, 0):
                await self._write(server, place)

    async def _write(self, server: int, place: int) -> None:
        await self._link.note(f"{_PREFIX}{server}", str(place))
        self._saved[server] = place


async def patiently(read: Callable[[], Awaitable[T]]) -> T:
    """For a read that the core does not know of, and so cannot retry. Fails only with `Refused`."""
    backoff = Backoff()
    while True:
        try:
            return await read()
        except Throttled as error:
            await asyncio.sleep(error.seconds)
        except (Offline, Unsure) as error:
            log.warning("A read failed, and will be tried again: %s", error)
            await backoff.sleep()
