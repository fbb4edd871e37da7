"""What was said while the bot was away. Discord keeps no queue for a bot, so it is read from each channel's history."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import discord

from adapters.common.catch_up import ReadCursors
from adapters.discord import parsing
from adapters.discord.client import DiscordClient
from adapters.discord.errors import retry_sdk_read
from adapters.discord.settings import DiscordSettings
from core.platforms.adapter import AdapterHost, Rejected
from core.platforms.types import Author
from core.storage.tasks import retry_storage

log = logging.getLogger(__name__)

DM_SERVER_ID = 0  # in place of a server's id, for the bookmark of the private chats
_PAGE_SIZE = 100
_MIN_ARCHIVE_DELAY = timedelta(hours=1)
_MAX_NEW_PRIVATE_CHATS = 50  # private chats opened at one start. Discord bars a bot that opens very many
_PRIVATE_CHAT_KEY_PREFIX = "direct:"  # notes each person's private channel, since Discord lists none for a bot


@dataclass(frozen=True)
class _Gap:
    server: int
    channel: discord.abc.Messageable
    after: int


class Backlog:
    """Until a channel's gap has been read, it holds its server's bookmark back."""

    def __init__(
        self,
        client: DiscordClient,
        settings: DiscordSettings,
        host: AdapterHost,
        bookmarks: ReadCursors,
        notes: dict[str, str],
    ) -> None:
        self._client, self._settings, self._host, self._cursors = client, settings, host, bookmarks
        self._gaps: dict[int, _Gap] = {}  # by channel
        self._private_chats = {
            int(key.removeprefix(_PRIVATE_CHAT_KEY_PREFIX)): int(chat)
            for key, chat in notes.items()
            if key.startswith(_PRIVATE_CHAT_KEY_PREFIX)
        }
        self._add_gaps(DM_SERVER_ID, map(client.get_partial_messageable, self._private_chats.values()))
        self._private_chats_since = bookmarks.position(
            DM_SERVER_ID
        )  # while private chats may have begun that are not yet known
        if self._private_chats_since is not None:
            bookmarks.hold(DM_SERVER_ID, self._private_chats_since)

    def add_server(self, guild: discord.Guild) -> None:
        """Its channels that the bot may read, and where something has been said since."""
        since = self._cursors.position(guild.id) or 0
        channels: list[Any] = [*guild.text_channels, *guild.voice_channels, *guild.stage_channels]
        channels += (thread for thread in guild.threads if thread.parent)
        busy = (channel for channel in channels if (channel.last_message_id or 0) > since)
        self._add_gaps(guild.id, filter(_is_readable, busy))

    async def find_archived_threads(self, guild: discord.Guild) -> None:
        """A thread that has been quiet for an hour or more is no longer listed with its server."""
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
        if user not in self._private_chats:
            self._private_chats[user] = chat
            if self._private_chats_since is not None:
                self._add_gaps(DM_SERVER_ID, [self._client.get_partial_messageable(chat)])
            await retry_storage(partial(self._host.save_state, f"{_PRIVATE_CHAT_KEY_PREFIX}{user}", str(chat)))

    async def find_private_chats(self) -> None:
        """Someone on the allowlist may have written for the first time while the bot was away."""
        if (since := self._private_chats_since) is None:
            return
        named = {*self._settings.allow_from, *self._settings.allow_admin_from}
        unmet = {int(name) for name in named if name.isdecimal()} - self._private_chats.keys()
        for user in sorted(unmet)[:_MAX_NEW_PRIVATE_CHATS]:
            with contextlib.suppress(Rejected):
                chat = await retry_sdk_read(partial(self._client.create_dm, discord.Object(user)))
                await self.add_private_chat(user, chat.id)
        self._private_chats_since = None
        self._cursors.release(DM_SERVER_ID, since)

    def channels(self, server: int) -> list[int]:
        return [channel for channel, gap in self._gaps.items() if gap.server == server]

    async def read_missed(self, channel: int) -> AsyncIterator[tuple[discord.Message, Author | None]]:
        """Oldest first, each with its sender if that had to be looked up."""
        if (gap := self._gaps.get(channel)) is None:
            return
        senders: dict[int, Author] = {}
        try:
            async for message in _read_history(gap):
                yield message, await self._fetch_author_with_roles(message, senders)
        except Exception as error:
            log.warning("What the bot missed in Discord channel %s cannot be read: %s", channel, error)
        del self._gaps[channel]
        self._cursors.release(gap.server, gap.after)

    def _add_gaps(self, server: int, channels: Iterable[Any]) -> None:
        if (place := self._cursors.position(server)) is None:
            return
        for channel in channels:
            if channel.id not in self._gaps:
                self._cursors.hold(server, place)
                self._gaps[channel.id] = _Gap(server, channel, place)

    async def _fetch_author_with_roles(self, message: discord.Message, known: dict[int, Author]) -> Author | None:
        """History comes without roles. Someone who has left has none."""
        author = message.author
        if self._settings.allowed_roles and message.guild and not author.bot and author.id not in known:
            with contextlib.suppress(Rejected):
                author = await retry_sdk_read(partial(message.guild.fetch_member, author.id))
            known[author.id] = parsing.parse_author(author)
        return known.get(author.id)


def _is_readable(channel: Any) -> bool:
    return bool(channel.permissions_for(channel.guild.me).read_message_history)


async def _list_threads_archived_since(
    parent: discord.TextChannel | discord.ForumChannel, since: int
) -> list[discord.Thread]:
    threads = []
    async for thread in parent.archived_threads(limit=None):  # the latest first
        if thread.archive_timestamp < discord.utils.snowflake_time(since):
            break
        if (thread.last_message_id or 0) > since:
            threads.append(thread)
    return threads


async def _read_history(gap: _Gap) -> AsyncIterator[discord.Message]:
    """A page at a time, so that a failed call can be made again from where it was."""

    async def page_after(message: int) -> list[discord.Message]:
        return [each async for each in gap.channel.history(limit=_PAGE_SIZE, after=discord.Object(message))]

    page = await retry_sdk_read(partial(page_after, gap.after))
    while page:
        for message in page:
            yield message
        page = await retry_sdk_read(partial(page_after, page[-1].id)) if len(page) == _PAGE_SIZE else []
