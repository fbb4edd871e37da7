"""Opens the thread for an answer when it is first needed, so that a mention the core turns away leaves no trace."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import discord
from discord.http import Route

from adapters.discord.client import Client
from adapters.discord.failures import Code, Rejected, despite
from adapters.discord.rendering import clipped
from core.chat.adapter import Throttled
from core.chat.vocabulary import Address, Said
from core.tasks import Locks

T = TypeVar("T")
log = logging.getLogger(__name__)

REMEMBERED = 1000  # mentions. An older one costs two more calls
ARCHIVE_MINUTES = 24 * 60
LONGEST_WAIT = 10  # seconds, for a thread. An answer matters more than its place


class Threads:
    """A thread that starts from a message has that message's id, so its address is known before it exists."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._expected: dict[str, str | None] = {}  # the name to give it; None if Discord would not open it
        self._locks = Locks()

    def expect(self, said: Said) -> None:
        self._remember(said.to.thread, _name(said.text or said.sender.name))

    def channel(self, to: Address) -> str:
        """Where the bot's messages to this address are."""
        return to.thread if to.thread and self._expected.get(to.thread, "") is not None else to.chat

    def home_of_question(self, to: Address) -> str:
        """The message that starts a thread is in the channel, except that a forum post's is in the post."""
        if to.reply_to != to.thread or isinstance(self._client.get_channel(int(to.chat)), discord.ForumChannel):
            return to.thread or to.chat
        return to.chat

    async def within(self, to: Address, call: Callable[[str], Awaitable[T]]) -> T:
        """Make `call` with the channel for `to`, opening the thread if need be."""
        if self._expected.get(to.thread):
            await self._open(to)
        try:
            return await call(self.channel(to))
        except Rejected as error:
            if error.code != Code.UNKNOWN_CHANNEL or self.channel(to) == to.chat or not await self._rediscover(to):
                raise
        await self._open(to)
        return await call(self.channel(to))

    async def _rediscover(self, to: Address) -> bool:
        """Whether a mention from before a restart is behind `to`. What was meant for a deleted thread stays unsaid."""
        route = Route("GET", "/channels/{channel_id}/messages/{message}", channel_id=to.chat, message=to.thread)
        with despite(Code.UNKNOWN_MESSAGE, Code.NO_ACCESS):
            message = await self._client.call(route)
            words = (word for word in message["content"].split() if not word.startswith("<@"))
            self._remember(to.thread, _name(" ".join(words) or message["author"]["username"]))
            return True
        return False

    async def _open(self, to: Address) -> None:
        async with self._locks[to.thread]:
            if not (name := self._expected.get(to.thread)):
                return
            path = "/channels/{channel_id}/messages/{message}/threads"
            route = Route("POST", path, channel_id=to.chat, message=to.thread)
            try:
                with despite(Code.HAS_A_THREAD):
                    await self._client.call(route, json={"name": name, "auto_archive_duration": ARCHIVE_MINUTES})
            except (Rejected, Throttled) as error:
                if isinstance(error, Throttled) and error.seconds <= LONGEST_WAIT:
                    raise
                log.warning("No thread could be opened, so the answer goes to Discord channel %s: %s", to.chat, error)
                self._remember(to.thread, None)
            else:
                self._expected.pop(to.thread, None)

    def _remember(self, thread: str, name: str | None) -> None:
        self._expected[thread] = name
        if len(self._expected) > REMEMBERED:
            del self._expected[next(iter(self._expected))]


def _name(text: str) -> str:
    return clipped(" ".join(text.split()), 80)
