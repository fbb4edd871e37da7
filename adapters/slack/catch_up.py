"""Finds what was said while the gateway was away. Slack itself tries an event again for only five minutes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from decimal import Decimal
from functools import partial

from adapters.slack.web import Json, Quota, Web
from core.chat.adapter import Link, Offline, Refused, Throttled, Unsure
from core.chat.vocabulary import Address
from core.tasks import Tasks, persistently

log = logging.getLogger(__name__)

DAY = 86_400
THREAD_DAYS = 14  # a thread that has been quiet for longer is no longer looked at
_HEARD = "heard"  # the note with the ts up to which every message has been dealt with
_PLACE = "place:"  # the notes with when each chat and thread last spoke to the bot


class CatchUp:
    """Lives as long as one connection."""

    def __init__(self, web: Web, link: Link, tasks: Tasks, take: Callable[[str, Json], Awaitable[object]]) -> None:
        self._web, self._link, self._tasks, self._take = web, link, tasks, take
        self._since = self._newest = Decimal(0)
        self._places: dict[tuple[str, str], float] = {}
        self._chats: dict[str, asyncio.Task[None]] | None = None  # None once nothing is left to find
        self._share = Quota(40)  # of the 50 reads a minute; an answer in doubt must not queue behind these
        self._unstored: set[tuple[str, str]] = set()

    async def load(self) -> None:
        notes = await self._link.notes()
        if _HEARD not in notes:
            await self._link.note(_HEARD, f"{time.time():.6f}")
            return
        self._since = self._newest = Decimal(notes.pop(_HEARD))
        self._chats = {}
        for key, value in notes.items():
            chat, _, thread = key.removeprefix(_PLACE).partition(":")
            if thread and float(value) < self._since - THREAD_DAYS * DAY:
                await self._link.note(key, None)
            else:
                self._places[chat, thread] = float(value)

    async def sweep(self) -> None:
        """Every chat, the liveliest first, at a pace that leaves room for those who are talking now."""
        if self._chats is None:
            return
        known = [chat for chat, _ in sorted(self._places, key=self._places.__getitem__, reverse=True)]
        kinds = "public_channel,private_channel,mpim,im"
        joined = await self._listing("users.conversations", "channels", types=kinds, exclude_archived=1)
        pace = Quota(30)
        for chat in dict.fromkeys([*known, *(channel["id"] for channel in joined)]):
            async with pace.turn():
                await self._reading(chat)
        await asyncio.gather(*self._chats.values())
        self._chats = None
        await self._advance()

    async def first(self, chat: str, seconds: float) -> None:
        """Give what was missed in `chat` a chance to go ahead of a new event."""
        if self._chats is not None:
            await asyncio.wait([self._reading(chat)], timeout=max(0, seconds))

    @contextlib.asynccontextmanager
    async def storing(self, chat: str, ts: str) -> AsyncIterator[None]:
        """The next catch-up starts after this message only if the block succeeds."""
        self._unstored.add((chat, ts))
        yield
        self._unstored.discard((chat, ts))
        if Decimal(ts) > self._newest:
            self._newest = Decimal(ts)
        await self._advance()

    async def watch(self, to: Address) -> None:
        place, now = (to.chat, to.thread), time.time()
        if now - self._places.get(place, 0) > DAY:
            self._places[place] = now
            await self._link.note(f"{_PLACE}{to.chat}:{to.thread}", f"{now:.0f}")

    async def _advance(self) -> None:
        if self._chats is None and not self._unstored and self._newest > self._since:
            self._since = self._newest
            await self._link.note(_HEARD, str(self._since))

    def _reading(self, chat: str) -> asyncio.Task[None]:
        assert self._chats is not None
        if chat not in self._chats:
            self._chats[chat] = self._tasks.start(self._read(chat))
        return self._chats[chat]

    async def _read(self, chat: str) -> None:
        # History leaves replies out, but an earlier message shows whether its thread has new ones.
        since = self._since
        messages = await self._listing("conversations.history", "messages", channel=chat, oldest=str(since - DAY))
        threads = {root["ts"] for root in messages if Decimal(root.get("latest_reply", 0)) > since}
        threads |= {ts for place, ts in self._places if place == chat and ts and Decimal(ts) <= since - DAY}
        for ts in threads:
            messages += await self._listing("conversations.replies", "messages", channel=chat, ts=ts, oldest=str(since))
        missed = {Decimal(message["ts"]): message for message in messages if Decimal(message["ts"]) > since}
        for _, message in sorted(missed.items()):
            try:
                await persistently(partial(self._take, chat, message))
            except Exception:  # or one odd message would end every later catch-up too
                log.exception("A message in %s could not be read", chat)
                self._unstored.discard((chat, message["ts"]))

    async def _listing(self, method: str, field: str, **arguments: object) -> list[Json]:
        delay = 1
        while True:
            try:
                async with self._share.turn():
                    return [item async for item in self._web.pages(method, field, **arguments)]
            except Refused as error:
                log.warning("Cannot catch up on %s: %s", arguments.get("channel", "unknown channels"), error)
                return []
            except Throttled:
                continue  # the method's quota now waits as long as Slack asked
            except (Offline, Unsure):
                await asyncio.sleep(delay)
                delay = min(2 * delay, 60)
