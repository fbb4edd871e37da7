"""Finds what was said while the gateway was away. Slack itself tries an event again for only five minutes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from decimal import Decimal
from functools import partial

from adapters.common.catch_up import ReadCursors, retry_read
from adapters.common.rate_limit import CallLimiter
from adapters.slack.api import Json, SlackApi
from core.platforms.adapter import AdapterHost, Rejected
from core.platforms.types import Address
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

DAY_SECONDS = 86_400
MAX_THREAD_IDLE_DAYS = 14  # a thread that has been quiet for longer is no longer looked at
_WORKSPACE_CURSOR = 0  # the one bookmark, which counts microseconds
_LAST_ACTIVE_KEY_PREFIX = "place:"  # the notes with when each chat and thread last spoke to the bot


class CatchUp:
    """Lives as long as one connection."""

    def __init__(
        self, web: SlackApi, host: AdapterHost, tasks: Tasks, take: Callable[[str, Json], Awaitable[object]]
    ) -> None:
        self._api, self._host, self._tasks, self._on_message = web, host, tasks, take
        self._last_active: dict[tuple[str, str], float] = {}
        self._since: Decimal | None = None  # None once nothing is left to find
        self._read_tasks: dict[str, asyncio.Task[None]] = {}  # by chat
        self._read_limiter = CallLimiter(40)  # of the 50 reads a minute; an answer in doubt must not queue behind these

    @property
    def chats(self) -> list[str]:
        """Those in which someone has spoken to the bot, the liveliest first."""
        return [chat for chat, _ in sorted(self._last_active, key=self._last_active.__getitem__, reverse=True)]

    async def load(self) -> None:
        self._cursors = ReadCursors(self._host, await self._host.load_state())
        self._tasks.start(self._cursors.save_periodically())
        if (place := self._cursors.position(_WORKSPACE_CURSOR)) is None:
            await self._cursors.initialize(_WORKSPACE_CURSOR, time.time_ns() // 1000)
            return
        self._cursors.hold(_WORKSPACE_CURSOR, place)
        self._since = Decimal(place).scaleb(-6)
        for key, spoke_at in (await self._host.load_state(_LAST_ACTIVE_KEY_PREFIX)).items():
            _, chat, thread = key.split(":")
            if thread and float(spoke_at) < self._since - MAX_THREAD_IDLE_DAYS * DAY_SECONDS:
                await self._host.save_state(key, None)
            else:
                self._last_active[chat, thread] = float(spoke_at)

    async def read_all_chats(self) -> None:
        """Every chat, at a pace that leaves room for those who are talking now."""
        if (since := self._since) is None:
            return
        kinds = "public_channel,private_channel,mpim,im"
        joined = await self._list_all("users.conversations", "channels", types=kinds, exclude_archived=1)
        pace = CallLimiter(30)
        for chat in dict.fromkeys([*self.chats, *(channel["id"] for channel in joined)]):
            async with pace.acquire():
                await self._get_read_task(chat, since)
        await asyncio.gather(*self._read_tasks.values())
        self._since = None
        self._cursors.release(_WORKSPACE_CURSOR, _cursor_position(since))

    async def wait_for_chat(self, chat: str, seconds: float) -> None:
        """Give what was missed in `chat` a chance to go ahead of a new event."""
        if self._since is not None:
            await asyncio.wait([self._get_read_task(chat, self._since)], timeout=max(0, seconds))

    def processing(self, message: Json) -> AbstractContextManager[None]:
        return self._cursors.processing(_WORKSPACE_CURSOR, _cursor_position(message["ts"]))

    async def record_activity(self, to: Address) -> None:
        place, now = (to.chat, to.thread), time.time()
        if now - self._last_active.get(place, 0) > DAY_SECONDS:
            self._last_active[place] = now
            await retry_storage(
                partial(self._host.save_state, f"{_LAST_ACTIVE_KEY_PREFIX}{to.chat}:{to.thread}", f"{now:.0f}")
            )

    def _get_read_task(self, chat: str, since: Decimal) -> asyncio.Task[None]:
        if chat not in self._read_tasks:
            self._read_tasks[chat] = self._tasks.start(self._read_chat(chat, since))
        return self._read_tasks[chat]

    async def _read_chat(self, chat: str, since: Decimal) -> None:
        # History leaves replies out, but an earlier message shows whether its thread has new ones.
        messages = await self._list_all(
            "conversations.history", "messages", channel=chat, oldest=str(since - DAY_SECONDS)
        )
        threads = {root["ts"] for root in messages if Decimal(root.get("latest_reply", 0)) > since}
        threads |= {
            ts for place, ts in self._last_active if place == chat and ts and Decimal(ts) <= since - DAY_SECONDS
        }
        for ts in threads:
            messages += await self._list_all(
                "conversations.replies", "messages", channel=chat, ts=ts, oldest=str(since)
            )
        missed = {Decimal(message["ts"]): message for message in messages if Decimal(message["ts"]) > since}
        for _, message in sorted(missed.items()):
            with self.processing(message):
                await self._on_message(chat, message)

    async def _list_all(self, method: str, field: str, **arguments: object) -> list[Json]:
        async def read() -> list[Json]:
            async with self._read_limiter.acquire():
                return [item async for item in self._api.paginate(method, field, **arguments)]

        try:
            return await retry_read(read)
        except Rejected as error:
            log.warning("Cannot catch up on %s: %s", arguments.get("channel", "unknown channels"), error)
            return []


def _cursor_position(ts: str | Decimal) -> int:
    return int(Decimal(ts).scaleb(6))
