"""Passes one session's events to the core: in each channel, first what was missed, then what comes."""

import contextlib
import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import discord

from adapters.discord import parsing
from adapters.discord.bookmarks import DIRECT, Bookmarks
from adapters.discord.client import Client
from adapters.discord.failures import patiently
from adapters.discord.interactions import Interactions
from adapters.discord.locks import Locks
from adapters.discord.settings import DiscordSettings
from adapters.discord.threads import Threads
from core.chat.adapter import Link, Refused
from core.chat.vocabulary import Sender
from core.storage.sqlite import StorageFailure
from core.tasks import Tasks, persistently

log = logging.getLogger(__name__)

_PAGE = 100
_MOST_SOUGHT = 50  # private chats opened at one start. Discord bars a bot that opens very many
_DIRECT_CHAT = "direct:"  # notes each person's private channel, since Discord lists none for a bot


@dataclass(frozen=True)
class _Gap:
    server: int
    channel: discord.abc.Messageable
    after: int


class Listener:
    def __init__(
        self,
        client: Client,
        settings: DiscordSettings,
        interactions: Interactions,
        threads: Threads,
        link: Link,
        notes: dict[str, str],
    ) -> None:
        self._client, self._settings, self._link = client, settings, link
        self._interactions, self._threads = interactions, threads
        self._bookmarks = Bookmarks(link, notes)
        self._direct_chats = {
            int(key.removeprefix(_DIRECT_CHAT)): int(chat)
            for key, chat in notes.items()
            if key.startswith(_DIRECT_CHAT)
        }
        self._gaps: dict[int, _Gap] = {}  # by channel
        self._is_seeking = self._bookmarks.place(DIRECT) is not None  # private chats that began while we were away
        self._lanes = Locks()  # by channel
        self._tasks = Tasks()

    @property
    def _me(self) -> discord.ClientUser:
        assert self._client.user is not None
        return self._client.user

    async def run(self) -> None:
        self._client.on_event = self._on_event
        self._tasks.start(self._bookmarks.keep_saving())
        try:
            await self._client.stay_connected(self._link.troubled)
        finally:
            self._client.on_event = None
            await self._tasks.cancel()
            with contextlib.suppress(StorageFailure):  # an older bookmark only means more to read
                await self._bookmarks.save()

    def _on_event(self, event: str, *args: Any) -> None:
        match event, args:
            case "connect", _:
                chats = [self._client.get_partial_messageable(chat) for chat in self._direct_chats.values()]
                self._fall_behind(DIRECT, chats)
                if (place := self._bookmarks.place(DIRECT)) is not None:
                    self._bookmarks.hold(DIRECT, place)
                self._tasks.start(self._start_session(place))
            case "resumed", _:
                self._link.connected(self._me.name)
            case "guild_known", [discord.Guild() as guild]:
                self._fall_behind(guild.id, _busy_channels(guild, self._bookmarks.place(guild.id) or 0))
                self._tasks.start(self._catch_up(guild.id))
            case "message", [discord.Message() as message]:
                self._bookmarks.hold(_server_of(message), message.id - 1)
                self._tasks.start(self._receive(message))
            case "interaction", [interaction]:
                self._tasks.start(self._interactions.receive(interaction, self._link))

    async def _start_session(self, place: int | None) -> None:
        for server in (DIRECT, *(guild.id for guild in self._client.guilds)):
            await self._bookmarks.begin(server)
        if self._client.ws.open:
            self._link.connected(self._me.name)
        await self._catch_up(DIRECT)
        if place is not None:
            await self._find_first_messages()
            self._is_seeking = False
            self._bookmarks.release(DIRECT, place)

    async def _find_first_messages(self) -> None:
        """Someone on the allowlist may have written for the first time while the bot was away."""
        named = {*self._settings.allow_from, *self._settings.allow_admin_from}
        for user in sorted({int(name) for name in named if name.isdecimal()} - self._direct_chats.keys())[
            :_MOST_SOUGHT
        ]:
            with contextlib.suppress(Refused):
                chat = await patiently(partial(self._client.create_dm, discord.Object(user)))
                if user not in self._direct_chats:
                    self._fall_behind(DIRECT, [chat])
                    await self._catch_up(DIRECT)
                    await self._remember_direct_chat(user, chat.id)

    async def _receive(self, message: discord.Message) -> None:
        async with self._lanes[message.channel.id]:
            if self._is_seeking and not message.guild and message.author.id not in (self._me.id, *self._direct_chats):
                self._fall_behind(DIRECT, [message.channel])
            await self._fill_gap(message.channel.id)
            await self._pass_on(message)
        self._bookmarks.release(_server_of(message), message.id - 1)

    def _fall_behind(self, server: int, channels: list[Any]) -> None:
        if (place := self._bookmarks.place(server)) is None:
            return
        for channel in channels:
            if channel.id not in self._gaps:
                self._bookmarks.hold(server, place)
                self._gaps[channel.id] = _Gap(server, channel, place)

    async def _catch_up(self, server: int) -> None:
        """One channel at a time, which leaves most of the bot's allowance for answers."""
        await self._bookmarks.begin(server)
        for channel in [channel for channel, gap in self._gaps.items() if gap.server == server]:
            async with self._lanes[channel]:
                await self._fill_gap(channel)

    async def _fill_gap(self, channel: int) -> None:
        if (gap := self._gaps.get(channel)) is None:
            return
        after = gap.after
        senders: dict[int, Sender] = {}
        try:
            while page := await patiently(partial(_page_after, gap.channel, after)):
                for message in page:
                    await self._pass_on(message, await self._with_roles(message, senders))
                if len(page) < _PAGE:
                    break
                after = page[-1].id
        except Exception as error:
            log.warning(
                "What was said in Discord channel %s while the bot was away is out of reach: %s", channel, error
            )
        del self._gaps[channel]
        self._bookmarks.release(gap.server, gap.after)

    async def _with_roles(self, message: discord.Message, known: dict[int, Sender]) -> Sender | None:
        """History comes without roles. Someone who has left has none."""
        author = message.author
        if self._settings.allowed_roles and message.guild and not author.bot and author.id not in known:
            with contextlib.suppress(Refused):
                author = await patiently(partial(message.guild.fetch_member, author.id))
            known[author.id] = parsing.sender(author)
        return known.get(author.id)

    async def _pass_on(self, message: discord.Message, sender: Sender | None = None) -> None:
        try:
            if parsing.is_speech(message, self._me.id):
                await self._store(message, sender)
        except Exception:  # one message must not hold up its channel for ever
            log.exception("Discord message %s could not be read", message.id)
        self._bookmarks.reached(_server_of(message), message.id)

    async def _store(self, message: discord.Message, sender: Sender | None) -> None:
        said = parsing.said(message, await self._channel_of(message), self._me.id, self._settings)
        said = replace(said, sender=sender or said.sender)
        if said.to.direct:
            await self._remember_direct_chat(message.author.id, message.channel.id)
        if said.opens_thread:
            self._threads.expect(said)
        await persistently(partial(self._link.accept, said))

    async def _channel_of(self, message: discord.Message) -> object:
        """The SDK forgets a thread when it is archived."""
        if message.guild and isinstance(message.channel, discord.PartialMessageable):
            with contextlib.suppress(Refused):
                return await patiently(partial(self._client.fetch_channel, message.channel.id))
        return message.channel

    async def _remember_direct_chat(self, user: int, chat: int) -> None:
        if user not in self._direct_chats:
            await persistently(partial(self._link.note, f"{_DIRECT_CHAT}{user}", str(chat)))
            self._direct_chats[user] = chat


async def _page_after(channel: discord.abc.Messageable, after: int) -> list[discord.Message]:
    return [message async for message in channel.history(limit=_PAGE, after=discord.Object(after))]


def _server_of(message: discord.Message) -> int:
    return message.guild.id if message.guild else DIRECT


def _busy_channels(guild: discord.Guild, since: int) -> list[Any]:
    """Those that the bot may read, and where something has been said since."""
    channels: list[Any] = [*guild.text_channels, *guild.voice_channels, *guild.stage_channels]
    channels += (thread for thread in guild.threads if thread.parent)
    busy = (channel for channel in channels if (channel.last_message_id or 0) > since)
    return [channel for channel in busy if channel.permissions_for(guild.me).read_message_history]
