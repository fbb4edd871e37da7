"""What was said while the bot was away. Discord keeps no queue for a bot, so it is read from each channel's history."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import discord

from adapters.catching_up import Bookmarks
from adapters.discord import parsing
from adapters.discord.client import Client
from adapters.discord.failures import patiently
from adapters.discord.settings import DiscordSettings
from core.chat.adapter import Link, Refused
from core.chat.vocabulary import Sender
from core.tasks import persistently

log = logging.getLogger(__name__)

DIRECT = 0  # in place of a server's id, for the bookmark of the private chats
_PAGE = 100
_SOONEST_ARCHIVED = timedelta(hours=1)
_MOST_SOUGHT = 50  # private chats opened at one start. Discord bars a bot that opens very many
_PREFIX = "direct:"  # notes each person's private channel, since Discord lists none for a bot


@dataclass(frozen=True)
class _Gap:
    server: int
    channel: discord.abc.Messageable
    after: int


class Backlog:
    """Until a channel's gap has been read, it holds its server's bookmark back."""

    def __init__(
        self, client: Client, settings: DiscordSettings, link: Link, bookmarks: Bookmarks, notes: dict[str, str]
    ) -> None:
        self._client, self._settings, self._link, self._bookmarks = client, settings, link, bookmarks
        self._gaps: dict[int, _Gap] = {}  # by channel
        self._chats = {
            int(key.removeprefix(_PREFIX)): int(chat) for key, chat in notes.items() if key.startswith(_PREFIX)
        }
        self._add(DIRECT, map(client.get_partial_messageable, self._chats.values()))
        self._seeking_since = bookmarks.place(DIRECT)  # while private chats may have begun that are not yet known
        if self._seeking_since is not None:
            bookmarks.hold(DIRECT, self._seeking_since)

    def add_server(self, guild: discord.Guild) -> None:
        """Its channels that the bot may read, and where something has been said since."""
        since = self._bookmarks.place(guild.id) or 0
        channels: list[Any] = [*guild.text_channels, *guild.voice_channels, *guild.stage_channels]
        channels += (thread for thread in guild.threads if thread.parent)
        busy = (channel for channel in channels if (channel.last_message_id or 0) > since)
        self._add(guild.id, filter(_is_readable, busy))

    async def seek_archived_threads(self, guild: discord.Guild) -> None:
        """A thread that has been quiet for an hour or more is no longer listed with its server."""
        since = self._bookmarks.place(guild.id)
        if since is None or discord.utils.utcnow() - discord.utils.snowflake_time(since) < _SOONEST_ARCHIVED:
            return
        self._bookmarks.hold(guild.id, since)
        parents: list[Any] = [*guild.text_channels, *guild.forums]
        for parent in filter(_is_readable, parents):
            with contextlib.suppress(Refused):
                self._add(guild.id, await patiently(partial(_archived_since, parent, since)))
        self._bookmarks.release(guild.id, since)

    async def add_private_chat(self, user: int, chat: int) -> None:
        if user not in self._chats:
            self._chats[user] = chat
            if self._seeking_since is not None:
                self._add(DIRECT, [self._client.get_partial_messageable(chat)])
            await persistently(partial(self._link.note, f"{_PREFIX}{user}", str(chat)))

    async def seek_private_chats(self) -> None:
        """Someone on the allowlist may have written for the first time while the bot was away."""
        if (since := self._seeking_since) is None:
            return
        named = {*self._settings.allow_from, *self._settings.allow_admin_from}
        unmet = {int(name) for name in named if name.isdecimal()} - self._chats.keys()
        for user in sorted(unmet)[:_MOST_SOUGHT]:
            with contextlib.suppress(Refused):
                chat = await patiently(partial(self._client.create_dm, discord.Object(user)))
                await self.add_private_chat(user, chat.id)
        self._seeking_since = None
        self._bookmarks.release(DIRECT, since)

    def channels(self, server: int) -> list[int]:
        return [channel for channel, gap in self._gaps.items() if gap.server == server]

    async def take(self, channel: int) -> AsyncIterator[tuple[discord.Message, Sender | None]]:
        """Oldest first, each with its sender if that had to be looked up."""
        if (gap := self._gaps.get(channel)) is None:
            return
        senders: dict[int, Sender] = {}
        try:
            async for message in _history(gap):
                yield message, await self._with_roles(message, senders)
        except Exception as error:
            log.warning("What the bot missed in Discord channel %s cannot be read: %s", channel, error)
        del self._gaps[channel]
        self._bookmarks.release(gap.server, gap.after)

    def _add(self, server: int, channels: Iterable[Any]) -> None:
        if (place := self._bookmarks.place(server)) is None:
            return
        for channel in channels:
            if channel.id not in self._gaps:
                self._bookmarks.hold(server, place)
                self._gaps[channel.id] = _Gap(server, channel, place)

    async def _with_roles(self, message: discord.Message, known: dict[int, Sender]) -> Sender | None:
        """History comes without roles. Someone who has left has none."""
        author = message.author
        if self._settings.allowed_roles and message.guild and not author.bot and author.id not in known:
            with contextlib.suppress(Refused):
                author = await patiently(partial(message.guild.fetch_member, author.id))
            known[author.id] = parsing.sender(author)
        return known.get(author.id)


def _is_readable(channel: Any) -> bool:
    return bool(channel.permissions_for(channel.guild.me).read_message_history)


async def _archived_since(parent: discord.TextChannel | discord.ForumChannel, since: int) -> list[discord.Thread]:
    threads = []
    async for thread in parent.archived_threads(limit=None):  # the latest first
        if thread.archive_timestamp < discord.utils.snowflake_time(since):
            break
        if (thread.last_message_id or 0) > since:
            threads.append(thread)
    return threads


async def _history(gap: _Gap) -> AsyncIterator[discord.Message]:
    """A page at a time, so that a failed call can be made again from where it was."""

    async def page_after(message: int) -> list[discord.Message]:
        return [each async for each in gap.channel.history(limit=_PAGE, after=discord.Object(message))]

    page = await patiently(partial(page_after, gap.after))
    while page:
        for message in page:
            yield message
        page = await patiently(partial(page_after, page[-1].id)) if len(page) == _PAGE else []
