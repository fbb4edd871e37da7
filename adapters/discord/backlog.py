"""Finds the messages and edits that the bot missed while offline, by reading history. Discord queues none."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import discord

from adapters.common.catch_up import MAX_EDITED_AGE_SECONDS, ReadCursors
from adapters.common.receiving import retry_receive
from adapters.discord import parsing
from adapters.discord.client import DiscordClient
from adapters.discord.errors import retry_sdk_read
from adapters.discord.settings import DiscordSettings
from core.platforms.adapter import AdapterHost, Rejected
from core.platforms.types import Author
from core.storage.tasks import retry_storage

log = logging.getLogger(__name__)

DM_SERVER_ID = 0  # stands in for a server id, so that private chats have a read cursor too
_PAGE_SIZE = 100
_MIN_ARCHIVE_DELAY = timedelta(hours=1)
_MAX_NEW_PRIVATE_CHATS = 50  # opened at one start; Discord blocks a bot that opens very many
_PRIVATE_CHAT_KEY_PREFIX = "direct:"  # stores each user's private channel, since a bot cannot list them


@dataclass(frozen=True)
class _Gap:
    """What is unread in one channel: the messages with an id above `after`, and the edits made since its time."""

    server: int
    channel: discord.abc.Messageable
    after: int


@dataclass(frozen=True)
class Missed:
    """A message that was sent or edited while the bot was offline."""

    message: discord.Message
    author: Author | None  # if it had to be fetched
    is_edit: bool


class Backlog:
    """Tracks the channels that have missed messages. Each holds its server's cursor back until it has been read."""

    def __init__(
        self,
        client: DiscordClient,
        settings: DiscordSettings,
        host: AdapterHost,
        cursors: ReadCursors,
        state: dict[str, str],
    ) -> None:
        self._client, self._settings, self._host, self._cursors = client, settings, host, cursors
        self._gaps: dict[int, _Gap] = {}  # by channel
        self._private_chats = {
            int(key.removeprefix(_PRIVATE_CHAT_KEY_PREFIX)): int(chat)
            for key, chat in state.items()
            if key.startswith(_PRIVATE_CHAT_KEY_PREFIX)
        }
        self._add_gaps(DM_SERVER_ID, map(client.get_partial_messageable, self._private_chats.values()))
        # None once `find_private_chats` has looked for chats that began while the bot was offline.
        self._private_chats_since = cursors.position(DM_SERVER_ID)
        if self._private_chats_since is not None:
            cursors.hold(DM_SERVER_ID, self._private_chats_since)

    def add_server(self, guild: discord.Guild) -> None:
        """Add the server's readable channels that have new messages, or recent ones that may have been edited."""
        if (position := self._cursors.position(guild.id)) is None:
            return
        cursor_time = discord.utils.snowflake_time(position)
        since = discord.utils.time_snowflake(cursor_time - timedelta(seconds=MAX_EDITED_AGE_SECONDS))
        channels: list[Any] = [*guild.text_channels, *guild.voice_channels, *guild.stage_channels]
        channels += (thread for thread in guild.threads if thread.parent)
        recent = [channel for channel in channels if (channel.last_message_id or 0) > since]
        recent.sort(key=lambda channel: channel.last_message_id <= position)  # new messages go before edits
        self._add_gaps(guild.id, filter(_is_readable, recent))

    async def find_archived_threads(self, guild: discord.Guild) -> None:
        """Add archived threads with new messages.

        After an idle hour, Discord may stop listing a thread with its server.
        """
        since = self._cursors.position(guild.id)
        if since is None or discord.utils.utcnow() - discord.utils.snowflake_time(since) < _MIN_ARCHIVE_DELAY:
            return
        self._cursors.hold(guild.id, since)
        parents: list[Any] = [*guild.text_channels, *guild.forums]
        for parent in filter(_is_readable, parents):
            with contextlib.suppress(Rejected):
                self._add_gaps(guild.id, await retry_sdk_read(partial(_list_threads_archived_since, parent, since)))
        self._cursors.release(guild.id, since)

    async def add_private_chat(self, user: int, chat: int) -> None:
        """Store a user's private channel, so that it can be checked for missed messages after a restart."""
        if user not in self._private_chats:
            self._private_chats[user] = chat
            if self._private_chats_since is not None:
                self._add_gaps(DM_SERVER_ID, [self._client.get_partial_messageable(chat)])
            await retry_storage(partial(self._host.save_state, f"{_PRIVATE_CHAT_KEY_PREFIX}{user}", str(chat)))

    async def find_private_chats(self) -> None:
        """Open a private chat with each allowed user who has none.

        They may have first written while the bot was offline.
        """
        if (since := self._private_chats_since) is None:
            return
        allowed = {*self._settings.allow_from, *self._settings.allow_admin_from}
        without_chat = {int(name) for name in allowed if name.isdecimal()} - self._private_chats.keys()
        for user in sorted(without_chat)[:_MAX_NEW_PRIVATE_CHATS]:
            with contextlib.suppress(Rejected):
                chat = await retry_sdk_read(partial(self._client.create_dm, discord.Object(user)))
                await self.add_private_chat(user, chat.id)
        self._private_chats_since = None
        self._cursors.release(DM_SERVER_ID, since)

    def channels(self, server: int) -> list[int]:
        """Return the ids of the server's channels that are still unread."""
        return [channel for channel, gap in self._gaps.items() if gap.server == server]

    async def read_missed(self, channel: int) -> AsyncIterator[Missed]:
        """Yield the channel's missed messages and edits, oldest message first."""
        if (gap := self._gaps.get(channel)) is None:
            return
        authors: dict[int, Author] = {}
        try:
            async for message in _read_history(gap):
                author = await retry_receive(partial(self._fetch_author_with_roles, message, authors))
                yield Missed(message, author, is_edit=message.id <= gap.after)
        except Exception as error:
            log.warning("Cannot read missed messages in Discord channel %s: %s", channel, error)
        del self._gaps[channel]
        self._cursors.release(gap.server, gap.after)

    def _add_gaps(self, server: int, channels: Iterable[Any]) -> None:
        if (position := self._cursors.position(server)) is None:
            return
        for channel in channels:
            if channel.id not in self._gaps:
                self._cursors.hold(server, position)
                self._gaps[channel.id] = _Gap(server, channel, position)

    async def _fetch_author_with_roles(self, message: discord.Message, cache: dict[int, Author]) -> Author | None:
        """Fetch the author if roles decide access, since history omits them. An author who has left has no roles."""
        author = message.author
        if self._settings.allowed_roles and message.guild and not author.bot and author.id not in cache:
            with contextlib.suppress(Rejected):
                author = await retry_sdk_read(partial(message.guild.fetch_member, author.id))
            cache[author.id] = parsing.parse_author(author)
        return cache.get(author.id)


def _is_readable(channel: Any) -> bool:
    return bool(channel.permissions_for(channel.guild.me).read_message_history)


async def _list_threads_archived_since(
    parent: discord.TextChannel | discord.ForumChannel, since: int
) -> list[discord.Thread]:
    threads = []
    async for thread in parent.archived_threads(limit=None):  # the latest first
        if thread.archive_timestamp < discord.utils.snowflake_time(since):
            break
        threads.append(thread)
    if isinstance(parent, discord.TextChannel):  # these are not listed in the order in which they were archived
        threads += [thread async for thread in parent.archived_threads(private=True, joined=True, limit=None)]
    return [thread for thread in threads if (thread.last_message_id or 0) > since]


async def _read_history(gap: _Gap) -> AsyncIterator[discord.Message]:
    """Yield the edited ones among a page of messages from before the gap, and then the gap's own messages."""

    async def read_page(**window: Any) -> list[discord.Message]:
        """Return one page, oldest first. A failed call is retried alone, and not from the start of the gap."""

        async def read() -> list[discord.Message]:
            return [message async for message in gap.channel.history(limit=_PAGE_SIZE, **window)]

        return sorted(await retry_receive(partial(retry_sdk_read, read)), key=lambda message: message.id)

    page = await read_page()
    has_more = len(page) == _PAGE_SIZE and page[0].id > gap.after
    if has_more:  # the latest page does not reach back to the start of the gap
        page = await read_page(before=discord.Object(gap.after + 1))
    since = discord.utils.snowflake_time(gap.after)
    for message in page:
        if message.id > gap.after or (message.edited_at and message.edited_at >= since):
            yield message
    after = gap.after
    while has_more and (page := await read_page(after=discord.Object(after))):
        for message in page:
            yield message
        has_more, after = len(page) == _PAGE_SIZE, page[-1].id
