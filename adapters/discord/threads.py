"""Opens the thread for an answer only when it is first needed, so that a rejected mention leaves no empty thread."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import discord
from discord.http import Route

from adapters.discord.client import DiscordClient
from adapters.discord.errors import DiscordError, ErrorCode, ignore_errors
from core.base.bounded import BoundedDict
from core.base.text import truncate
from core.platforms.adapter import RateLimited
from core.platforms.incoming import IncomingMessage
from core.platforms.types import Address
from core.storage.tasks import KeyedLocks

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_PENDING_THREADS = 1000  # kept in memory; restoring an older one costs two more calls
ARCHIVE_MINUTES = 24 * 60
MAX_WAIT_SECONDS = 10  # if opening a thread is rate limited for longer, the answer goes to the channel


class Threads:
    """Tracks threads that are not yet open.

    A thread has the id of the message that starts it, so its address is known before it exists.
    """

    def __init__(self, client: DiscordClient) -> None:
        self._client = client
        # Each thread's name, or None if Discord would not open it.
        self._pending = BoundedDict[str, str | None](MAX_PENDING_THREADS)
        self._locks = KeyedLocks()

    def add_pending(self, message: IncomingMessage) -> None:
        """Record that the first call to this message's thread must open it."""
        self._pending[message.to.thread] = _thread_name(message.text or message.sender.name)

    def channel_id(self, to: Address) -> str:
        """Return the channel for the bot's messages: the thread, or its parent if the thread could not be opened."""
        failed_to_open = to.thread in self._pending and self._pending[to.thread] is None
        return to.thread if to.thread and not failed_to_open else to.chat

    def reply_target_channel_id(self, to: Address) -> str:
        """Return the channel that holds `to.reply_to`. A thread's first message is in the parent, except in a forum."""
        if to.reply_to != to.thread or isinstance(self._client.get_channel(int(to.chat)), discord.ForumChannel):
            return to.thread or to.chat
        return to.chat

    async def call_in_thread(self, to: Address, call: Callable[[str], Awaitable[T]]) -> T:
        """Run `call` with the channel id for `to`, and open the thread first if necessary."""
        if self._pending.get(to.thread):
            await self._open(to)
        try:
            return await call(self.channel_id(to))
        except DiscordError as error:
            thread_is_missing = error.code == ErrorCode.UNKNOWN_CHANNEL and self.channel_id(to) != to.chat
            if not thread_is_missing or not await self._restore_pending(to):
                raise
        await self._open(to)
        return await call(self.channel_id(to))

    async def _restore_pending(self, to: Address) -> bool:
        """Mark the thread as pending again, if its id is that of a mention from before a restart.

        Returns False if there is no such message, so that what was meant for a deleted thread is not posted elsewhere.
        """
        route = Route("GET", "/channels/{channel_id}/messages/{message}", channel_id=to.chat, message=to.thread)
        message = None
        with ignore_errors(ErrorCode.UNKNOWN_MESSAGE, ErrorCode.NO_ACCESS):
            message = await self._client.call(route)
        if message is None:
            return False
        words = (word for word in message["content"].split() if not word.startswith("<@"))
        self._pending[to.thread] = _thread_name(" ".join(words) or message["author"]["username"])
        return True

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
                self._pending[to.thread] = None
            else:
                self._pending.pop(to.thread, None)


def _thread_name(text: str) -> str:
    return truncate(" ".join(text.split()), 80, utf16=True)
