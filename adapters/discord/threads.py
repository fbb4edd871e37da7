"""Opens the thread for an answer when it is first needed, so that a mention the core turns away leaves no trace."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import discord
from discord.http import Route

from adapters.discord.client import DiscordClient
from adapters.discord.errors import DiscordError, ErrorCode, ignore_errors
from adapters.discord.rendering import truncate
from core.platforms.adapter import RateLimited
from core.platforms.types import Address, IncomingMessage
from core.storage.tasks import KeyedLocks

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_PENDING_THREADS = 1000  # mentions. An older one costs two more calls
ARCHIVE_MINUTES = 24 * 60
MAX_WAIT_SECONDS = 10  # seconds, for a thread. An answer matters more than its place


class Threads:
    """A thread that starts from a message has that message's id, so its address is known before it exists."""

    def __init__(self, client: DiscordClient) -> None:
        self._client = client
        self._pending: dict[str, str | None] = {}  # the name to give it; None if Discord would not open it
        self._locks = KeyedLocks()

    def add_pending(self, message: IncomingMessage) -> None:
        self._set_pending(message.to.thread, _thread_name(message.text or message.sender.name))

    def channel_id(self, to: Address) -> str:
        """Where the bot's messages to this address are."""
        return to.thread if to.thread and self._pending.get(to.thread, "") is not None else to.chat

    def reply_target_channel_id(self, to: Address) -> str:
        """The message that starts a thread is in the channel, except that a forum post's is in the post."""
        if to.reply_to != to.thread or isinstance(self._client.get_channel(int(to.chat)), discord.ForumChannel):
            return to.thread or to.chat
        return to.chat

    async def call_in_thread(self, to: Address, call: Callable[[str], Awaitable[T]]) -> T:
        """Make `call` with the channel for `to`, opening the thread if need be."""
        if self._pending.get(to.thread):
            await self._open(to)
        try:
            return await call(self.channel_id(to))
        except DiscordError as error:
            if (
                error.code != ErrorCode.UNKNOWN_CHANNEL
                or self.channel_id(to) == to.chat
                or not await self._restore_pending(to)
            ):
                raise
        await self._open(to)
        return await call(self.channel_id(to))

    async def _restore_pending(self, to: Address) -> bool:
        """Whether a mention from before a restart is behind `to`. What was meant for a deleted thread stays unsaid."""
        route = Route("GET", "/channels/{channel_id}/messages/{message}", channel_id=to.chat, message=to.thread)
        with ignore_errors(ErrorCode.UNKNOWN_MESSAGE, ErrorCode.NO_ACCESS):
            message = await self._client.call(route)
            words = (word for word in message["content"].split() if not word.startswith("<@"))
            self._set_pending(to.thread, _thread_name(" ".join(words) or message["author"]["username"]))
            return True
        return False

    async def _open(self, to: Address) -> None:
        async with self._locks[to.thread]:
            if not (name := self._pending.get(to.thread)):
                return
            path = "/channels/{channel_id}/messages/{message}/threads"
            route = Route("POST", path, channel_id=to.chat, message=to.thread)
            try:
                with ignore_errors(ErrorCode.HAS_A_THREAD):
                    await self._client.call(route, json={"name": name, "auto_archive_duration": ARCHIVE_MINUTES})
            except (DiscordError, RateLimited) as error:
                if isinstance(error, RateLimited) and error.seconds <= MAX_WAIT_SECONDS:
                    raise
                log.warning("No thread could be opened, so the answer goes to Discord channel %s: %s", to.chat, error)
                self._set_pending(to.thread, None)
            else:
                self._pending.pop(to.thread, None)

    def _set_pending(self, thread: str, name: str | None) -> None:
        self._pending[thread] = name
        if len(self._pending) > MAX_PENDING_THREADS:
            del self._pending[next(iter(self._pending))]


def _thread_name(text: str) -> str:
    return truncate(" ".join(text.split()), 80)
