"""How far the bot has read in each server, and in its direct messages.

Ids grow with time across all channels, so one id marks the place for a whole server.
"""

import asyncio
from collections import defaultdict
from functools import partial
from typing import NoReturn

import discord

from core.chat.adapter import Link
from core.tasks import persistently

DIRECT = 0  # in place of a server's id
LAG_SECONDS = 1  # lets a message that was overtaken on the way arrive before its place is passed
_PREFIX = "read:"


class Bookmarks:
    def __init__(self, link: Link, notes: dict[str, str]) -> None:
        self._link = link
        self._saved = {int(key.removeprefix(_PREFIX)): int(at) for key, at in notes.items() if key.startswith(_PREFIX)}
        self._newest: dict[int, int] = {}
        self._unread: dict[int, list[int]] = defaultdict(list)  # places that a bookmark may not pass
        self._moved = asyncio.Event()

    def place(self, server: int) -> int | None:
        return self._saved.get(server)

    async def begin(self, server: int) -> None:
        """What was said before the bot first connected is not for it."""
        if server not in self._saved:
            now = discord.utils.time_snowflake(discord.utils.utcnow())
            await persistently(partial(self._write, server, now))

    def hold(self, server: int, place: int) -> None:
        self._unread[server].append(place)

    def release(self, server: int, place: int) -> None:
        self._unread[server].remove(place)
        self._moved.set()

    def reached(self, server: int, message: int) -> None:
        self._newest[server] = max(self._newest.get(server, 0), message)

    async def keep_saving(self) -> NoReturn:
        """One write a second at most, however busy the servers. The inbox drops what a crash makes us read twice."""
        while True:
            await self._moved.wait()
            self._moved.clear()
            newest = dict(self._newest)
            await asyncio.sleep(LAG_SECONDS)
            await persistently(partial(self._advance, newest))

    async def save(self) -> None:
        await self._advance(dict(self._newest))

    async def _advance(self, newest: dict[int, int]) -> None:
        for server, message in newest.items():
            place = min([message, *self._unread[server]])
            if place > self._saved.get(server, 0):
                await self._write(server, place)

    async def _write(self, server: int, place: int) -> None:
        await self._link.note(f"{_PREFIX}{server}", str(place))
        self._saved[server] = place
