"""Finds what was said while the gateway was away. Slack itself tries an event again for only five minutes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from decimal import Decimal
from functools import partial

from adapters.catching_up import Bookmarks, patiently
from adapters.quota import Quota
from adapters.slack.web import Json, Web
from core.chat.adapter import Link, Refused
from core.chat.vocabulary import Address
from core.tasks import Tasks, persistently

log = logging.getLogger(__name__)

DAY = 86_400
THREAD_DAYS = 14  # a thread that has been quiet for longer is no longer looked at
_WORKSPACE = 0  # the one bookmark, which counts microseconds
_PLACE = "place:"  # the notes with when each chat and thread last spoke to the bot


class CatchUp:
    """Lives as long as one connection."""

    def __init__(self, web: Web, link: Link, tasks: Tasks, take: Callable[[str, Json], Awaitable[object]]) -> None:
        self._web, self._link, self._tasks, self._take = web, link, tasks, take
        self._places: dict[tuple[str, str], float] = {}
        self._since: Decimal | None = None  # None once nothing is left to find
        self._readings: dict[str, asyncio.Task[None]] = {}  # by chat
        self._share = Quota(40)  # of the 50 reads a minute; an answer in doubt must not queue behind these

    @property
    def chats(self) -> list[str]:
        """Those in which someone has spoken to the bot, the liveliest first."""
        return [chat for chat, _ in sorted(self._places, key=self._places.__getitem__, reverse=True)]

    async def load(self) -> None:
        self._bookmarks = Bookmarks(self._link, await self._link.notes())
        self._tasks.start(self._bookmarks.keep_saving())
        if (place := self._bookmarks.place(_WORKSPACE)) is None:
            await self._bookmarks.begin(_WORKSPACE, time.time_ns() // 1000)
            return
        self._bookmarks.hold(_WORKSPACE, place)
        self._since = Decimal(place).scaleb(-6)
        for key, spoke_at in (await self._link.notes(_PLACE)).items():
            _, chat, thread = key.split(":")
            if thread and float(spoke_at) < self._since - THREAD_DAYS * DAY:
                await self._link.note(key, None)
            else:
                self._places[chat, thread] = float(spoke_at)

    async def sweep(self) -> None:
        """Every chat, at a pace that leaves room for those who are talking now."""
        if (since := self._since) is None:
            return
        kinds = "public_channel,private_channel,mpim,im"
        joined = await self._listing("users.conversations", "channels", types=kinds, exclude_archived=1)
        pace = Quota(30)
        for chat in dict.fromkeys([*self.chats, *(channel["id"] for channel in joined)]):
            async with pace.turn():
                await self._reading(chat, since)
        await asyncio.gather(*self._readings.values())
        self._since = None
        self._bookmarks.release(_WORKSPACE, _place_of(since))

    async def first(self, chat: str, seconds: float) -> None:
        """Give what was missed in `chat` a chance to go ahead of a new event."""
        if self._since is not None:
            await asyncio.wait([self._reading(chat, self._since)], timeout=max(0, seconds))

    def passing(self, message: Json) -> AbstractContextManager[None]:
        return self._bookmarks.passing(_WORKSPACE, _place_of(message["ts"]))

    async def watch(self, to: Address) -> None:
        place, now = (to.chat, to.thread), time.time()
        if now - self._places.get(place, 0) > DAY:
            self._places[place] = now
            await persistently(partial(self._link.note, f"{_PLACE}{to.chat}:{to.thread}", f"{now:.0f}"))

    def _reading(self, chat: str, since: Decimal) -> asyncio.Task[None]:
        if chat not in self._readings:
            self._readings[chat] = self._tasks.start(self._read(chat, since))
        return self._readings[chat]

    async def _read(self, chat: str, since: Decimal) -> None:
        # History leaves replies out, but an earlier message shows whether its thread has new ones.
        messages = await self._listing("conversations.history", "messages", channel=chat, oldest=str(since - DAY))
        threads = {root["ts"] for root in messages if Decimal(root.get("latest_reply", 0)) > since}
        threads |= {ts for place, ts in self._places if place == chat and ts and Decimal(ts) <= since - DAY}
        for ts in threads:
            messages += await self._listing("conversations.replies", "messages", channel=chat, ts=ts, oldest=str(since))
        missed = {Decimal(message["ts"]): message for message in messages if Decimal(message["ts"]) > since}
        for _, message in sorted(missed.items()):
            with self.passing(message):
                await self._take(chat, message)

    async def _listing(self, method: str, field: str, **arguments: object) -> list[Json]:
        async def read() -> list[Json]:
            async with self._share.turn():
                return [item async for item in self._web.pages(method, field, **arguments)]

        try:
            return await patiently(read)
        except Refused as error:
            log.warning("Cannot catch up on %s: %s", arguments.get("channel", "unknown channels"), error)
            return []


def _place_of(ts: str | Decimal) -> int:
    return int(Decimal(ts).scaleb(6))
