"""Helpers for reading missed messages from history, on platforms that queue nothing for an offline bot."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NoReturn

from core.base.durations import DAY
from core.platforms.adapter import AdapterHost
from core.storage.sqlite import StorageError
from core.storage.tasks import retry_storage

log = logging.getLogger(__name__)

SAVE_DELAY_SECONDS = 1  # lets a message that is delivered out of order arrive before the cursor passes it
MAX_EDITED_AGE_SECONDS = DAY  # how far before a cursor to look for messages that were edited after it
_CURSOR_KEY_PREFIX = "read:"


class ReadCursors:
    """Stores how far the bot has read in each server.

    A message's position is a number that grows with time across all channels, so one cursor covers a whole server.
    """

    def __init__(self, host: AdapterHost, state: dict[str, str]) -> None:
        self._host = host
        self._saved = {
            int(key.removeprefix(_CURSOR_KEY_PREFIX)): int(position)
            for key, position in state.items()
            if key.startswith(_CURSOR_KEY_PREFIX)
        }
        self._newest: dict[int, int] = {}
        self._holds: dict[int, list[int]] = defaultdict(list)  # positions that a server's cursor may not pass
        self._changed = asyncio.Event()

    def position(self, server: int) -> int | None:
        return self._saved.get(server)

    async def initialize(self, server: int, now: int) -> None:
        """Start a new server's cursor at `now`, so that messages from before the first connection are ignored."""
        if server not in self._saved:
            await retry_storage(partial(self._write, server, now))

    def hold(self, server: int, position: int) -> None:
        """Keep the cursor from advancing past `position` until `release` is called."""
        self._holds[server].append(position)

    def release(self, server: int, position: int) -> None:
        self._holds[server].remove(position)
        self._changed.set()

    @contextlib.contextmanager
    def processing(self, server: int, message: int) -> Iterator[None]:
        """Hold the cursor while the block stores a message. If it is cancelled, the message is read again later.

        An error means that the message cannot be read, so the block must wait out others with `retry_receive`.
        """
        self.hold(server, message - 1)
        try:
            yield
        except Exception:  # skip the message, or it would fail again at every later catch-up
            log.exception("Message %d could not be read", message)
        self._newest[server] = max(self._newest.get(server, 0), message)
        self.release(server, message - 1)

    async def save_periodically(self) -> NoReturn:
        """Save the cursors at most once a second, and when cancelled.

        After a crash some messages are read twice, and the inbox drops the duplicates.
        """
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
            position = min([message, *self._holds[server]])
            if position > self._saved.get(server, 0):
                await self._write(server, position)

    async def _write(self, server: int, position: int) -> None:
        await self._host.save_state(f"{_CURSOR_KEY_PREFIX}{server}", str(position))
        self._saved[server] = position
