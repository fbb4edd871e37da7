"""Finds the messages and edits that the bot missed while offline. Slack retries an event for only five minutes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from decimal import Decimal
from functools import partial

from adapters.common.catch_up import MAX_EDITED_AGE_SECONDS, ReadCursors
from adapters.common.rate_limit import CallLimiter
from adapters.common.retries import retry_call
from adapters.slack import history
from adapters.slack.api import Json, SlackApi
from core.base.durations import DAY
from core.platforms.adapter import AdapterHost, Rejected
from core.platforms.types import Address
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

MAX_THREAD_IDLE_DAYS = 14  # a thread that has been idle for longer is no longer checked
MAX_QUIET_THREADS = 100  # threads with no new reply that are checked for edits
_WORKSPACE_CURSOR = 0  # the key of the only read cursor, whose position is in microseconds
_LAST_ACTIVE_KEY_PREFIX = "place:"  # stores when the bot last got a message in each chat and thread

# Takes the chat, the message, and whether only an edit of it was missed.
OnMessage = Callable[[str, Json, bool], Awaitable[object]]


class CatchUp:
    """Reads missed messages from history. Each connection creates a new one."""

    def __init__(self, api: SlackApi, host: AdapterHost, tasks: Tasks, on_message: OnMessage) -> None:
        self._api, self._host, self._tasks, self._on_message = api, host, tasks, on_message
        self._last_active: dict[tuple[str, str], float] = {}  # by chat and thread
        self._since: Decimal | None = None  # None once nothing is left to find
        self._read_tasks: dict[str, asyncio.Task[None]] = {}  # by chat
        self._quiet_threads: list[tuple[Decimal, str, str]] = []  # each one's latest reply, chat and ts
        # Slack allows 50 reads a minute. The rest are kept for checking whether a send arrived.
        self._read_limiter = CallLimiter(40)

    @property
    def chats(self) -> list[str]:
        """The chats in which the bot has been addressed, the most recently active first."""
        return [chat for chat, _ in sorted(self._last_active, key=self._last_active.__getitem__, reverse=True)]

    async def load(self) -> None:
        """Load the cursor and the active chats, and forget threads that have been idle for too long."""
        self._cursors = ReadCursors(self._host, await self._host.load_state())
        self._tasks.start(self._cursors.save_periodically())
        if (position := self._cursors.position(_WORKSPACE_CURSOR)) is None:
            await self._cursors.initialize(_WORKSPACE_CURSOR, time.time_ns() // 1000)
            return
        self._cursors.hold(_WORKSPACE_CURSOR, position)
        self._since = Decimal(position).scaleb(-6)
        for key, active_at in (await self._host.load_state(_LAST_ACTIVE_KEY_PREFIX)).items():
            _, chat, thread = key.split(":")
            if thread and float(active_at) < self._since - MAX_THREAD_IDLE_DAYS * DAY:
                await self._host.save_state(key, None)
            else:
                self._last_active[chat, thread] = float(active_at)

    async def read_all_chats(self) -> None:
        """Read every chat's missed messages, slowly enough to leave capacity for chats with new events."""
        if (since := self._since) is None:
            return
        kinds = "public_channel,private_channel,mpim,im"
        joined = await self._list_all("users.conversations", "channels", types=kinds, exclude_archived=1)
        chat_limiter = CallLimiter(30)
        for chat in dict.fromkeys([*self.chats, *(channel["id"] for channel in joined)]):
            async with chat_limiter.acquire():
                await self._get_read_task(chat, since)
        await asyncio.gather(*self._read_tasks.values())
        self._since = None
        await self._read_quiet_threads(since)
        self._cursors.release(_WORKSPACE_CURSOR, _cursor_position(since))

    async def wait_for_chat(self, chat: str, seconds: float) -> None:
        """Wait up to `seconds` for the chat's missed messages, so that they are stored before a new event."""
        if self._since is not None:
            await asyncio.wait([self._get_read_task(chat, self._since)], timeout=max(0, seconds))

    def processing(self, message: Json) -> AbstractContextManager[None]:
        """Hold the read cursor while the block stores this message."""
        return self._cursors.processing(_WORKSPACE_CURSOR, _cursor_position(message["ts"]))

    async def record_activity(self, to: Address) -> None:
        """Store that this chat or thread is in use, at most once a day."""
        now = time.time()
        if now - self._last_active.get((to.chat, to.thread), 0) > DAY:
            self._last_active[to.chat, to.thread] = now
            key = f"{_LAST_ACTIVE_KEY_PREFIX}{to.chat}:{to.thread}"
            await retry_storage(partial(self._host.save_state, key, f"{now:.0f}"))

    def _get_read_task(self, chat: str, since: Decimal) -> asyncio.Task[None]:
        if chat not in self._read_tasks:
            self._read_tasks[chat] = self._tasks.start(self._read_chat(chat, since))
        return self._read_tasks[chat]

    async def _read_chat(self, chat: str, since: Decimal) -> None:
        oldest = since - MAX_EDITED_AGE_SECONDS
        messages = await self._read(chat, partial(history.read_back_to, self._api, chat, float(oldest)))
        latest_replies = {root["ts"]: Decimal(root["latest_reply"]) for root in messages if "latest_reply" in root}
        threads = {ts for ts, latest in latest_replies.items() if latest > since}
        self._quiet_threads += ((latest, chat, ts) for ts, latest in latest_replies.items() if oldest < latest <= since)
        # A thread that began before those messages is read only if the bot is active in it.
        active = {ts for in_chat, ts in self._last_active if in_chat == chat and ts and Decimal(ts) <= oldest}
        threads |= active - latest_replies.keys()
        for ts in threads:
            messages += await self._read_thread(chat, ts, since)
        await self._forward_missed(chat, messages, since)

    async def _read_quiet_threads(self, since: Decimal) -> None:
        """Look for edits in the threads that have no new reply, the latest first. Few will have one, so go slowly."""
        limiter = CallLimiter(4, 20)
        for _, chat, ts in sorted(self._quiet_threads, reverse=True)[:MAX_QUIET_THREADS]:
            async with limiter.acquire():
                await self._forward_missed(chat, await self._read_thread(chat, ts, since), since)

    async def _read_thread(self, chat: str, ts: str, since: Decimal) -> list[Json]:
        oldest = str(since - MAX_EDITED_AGE_SECONDS)
        return await self._list_all("conversations.replies", "messages", channel=chat, ts=ts, oldest=oldest)

    async def _forward_missed(self, chat: str, messages: Iterable[Json], since: Decimal) -> None:
        """Pass on those of the messages that were sent or edited after `since`, oldest first."""
        for sent_at, message in sorted({Decimal(message["ts"]): message for message in messages}.items()):
            if max(sent_at, Decimal(message.get("edited", {}).get("ts", 0))) > since:
                with self.processing(message):
                    await self._on_message(chat, message, sent_at <= since)

    async def _list_all(self, method: str, field: str, **arguments: object) -> list[Json]:
        async def list_items() -> list[Json]:
            return [item async for item in self._api.paginate(method, field, **arguments)]

        return await self._read(str(arguments.get("channel", "unknown channels")), list_items)

    async def _read(self, subject: str, read: Callable[[], Awaitable[list[Json]]]) -> list[Json]:
        """Retry a read within the limit for catching up. If Slack refuses it, return nothing."""

        async def attempt() -> list[Json]:
            async with self._read_limiter.acquire():
                return await read()

        try:
            return await retry_call(attempt)
        except Rejected as error:
            log.warning("Cannot catch up on %s: %s", subject, error)
            return []


def _cursor_position(ts: str | Decimal) -> int:
    return int(Decimal(ts).scaleb(6))
