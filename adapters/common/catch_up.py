"""For platforms that keep no queue for a bot that is away, so that what it missed must be read from history."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NoReturn, TypeVar

from core.base.retry import Backoff
from core.platforms.adapter import AdapterHost, MaybeSent, NotSent, RateLimited
from core.storage.sqlite import StorageError
from core.storage.tasks import retry_storage

T = TypeVar("T")
log = logging.getLogger(__name__)

SAVE_DELAY_SECONDS = 1  # lets a message that was overtaken on the way arrive before its place is passed
_CURSOR_KEY_PREFIX = "read:"


class ReadCursors:
    """How far the bot has read in each server.

    A message's place is a number that grows with time across all channels, so one marks a whole server.
    """

    def __init__(self, host: AdapterHost, notes: dict[str, str]) -> None:
        self._host = host
        self._saved = {
            int(key.removeprefix(_CURSOR_KEY_PREFIX)): int(at)
            for key, at in notes.items()
            if key.startswith(_CURSOR_KEY_PREFIX)
        }
        self._newest: dict[int, int] = {}
        self._holds: dict[int, list[int]] = defaultdict(list)  # places that a bookmark may not pass
        self._changed = asyncio.Event()

    def position(self, server: int) -> int | None:
        return self._saved.get(server)

    async def initialize(self, server: int, now: int) -> None:
        """What was said before the bot first connected is not for it."""
        if server not in self._saved:
            await retry_storage(partial(self._write, server, now))

    def hold(self, server: int, position: int) -> None:
        self._holds[server].append(position)

    def release(self, server: int, position: int) -> None:
        self._holds[server].remove(position)
        self._changed.set()

    @contextlib.contextmanager
    def processing(self, server: int, message: int) -> Iterator[None]:
        """Store the message inside. If that is cancelled, the next connection reads it again."""
        self.hold(server, message - 1)
        try:
            yield
        except Exception:  # it would fail again at every later catch-up
            log.exception("Message %d could not be read", message)
        self._newest[server] = max(self._newest.get(server, 0), message)
        self.release(server, message - 1)

    async def save_periodically(self) -> NoReturn:
        """One write a second at most, however busy the servers. The inbox drops what a crash makes us read twice."""
        try:
            while True:
                await self._changed.wait()
                self._changed.clear()
                newest = dict(self._newest)
                await asyncio.sleep(SAVE_DELAY_SECONDS)
                await retry_storage(partial(self._advance, newest))
        finally:
            with contextlib.suppress(StorageError):
                await self._advance(dict(self._newest))

    async def _advance(self, newest: dict[int, int]) -> None:
        for server, message in newest.items():
            place = min([message, *self._holds[server]])
            if place > self._saved.get(server, 0):
                await self._write(server, place)

    async def _write(self, server: int, position: int) -> None:
        await self._host.save_state(f"{_CURSOR_KEY_PREFIX}{server}", str(position))
        self._saved[server] = position


async def retry_read(read: Callable[[], Awaitable[T]]) -> T:
    """For a read that the core does not know of, and so cannot retry. Fails only with `Refused`."""
    backoff = Backoff()
    while True:
        try:
            return await read()
        except RateLimited as error:
            await asyncio.sleep(error.seconds)
        except (NotSent, MaybeSent) as error:
            log.warning("A read failed, and will be tried again: %s", error)
            await backoff.sleep()
