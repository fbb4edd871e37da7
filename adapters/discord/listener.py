"""Passes one session's events to the core: in each channel, first what was missed, then what comes."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import discord

from adapters.catching_up import Bookmarks
from adapters.discord import parsing
from adapters.discord.backlog import DIRECT, Backlog
from adapters.discord.client import Client
from adapters.discord.failures import patiently
from adapters.discord.interactions import Interactions
from adapters.discord.settings import DiscordSettings
from adapters.discord.threads import Threads
from core.chat.adapter import Link, Refused
from core.chat.vocabulary import Sender
from core.tasks import Locks, Tasks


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
        self._backlog = Backlog(client, settings, link, self._bookmarks, notes)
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

    def _on_event(self, event: str, *args: Any) -> None:
        match event, args:
            case "connect", _:
                self._tasks.start(self._start_session())
            case "resumed", _:
                self._link.connected(self._me.name)
            case "guild_known", [discord.Guild() as guild]:
                self._backlog.add_server(guild)
                self._tasks.start(self._catch_up(guild.id))
                self._tasks.start(self._catch_up_on_archives(guild))
            case "message", [discord.Message() as message]:
                self._tasks.start(self._receive(message))
            case "interaction", [interaction]:
                self._tasks.start(self._interactions.receive(interaction, self._link))

    async def _start_session(self) -> None:
        for server in (DIRECT, *(guild.id for guild in self._client.guilds)):
            await self._bookmarks.begin(server, _now())
        if self._client.ws.open:
            self._link.connected(self._me.name)
        await self._catch_up(DIRECT)
        await self._backlog.seek_private_chats()
        await self._catch_up(DIRECT)

    async def _catch_up(self, server: int) -> None:
        """One channel at a time, which leaves most of the bot's allowance for answers."""
        await self._bookmarks.begin(server, _now())
        for channel in self._backlog.channels(server):
            async with self._lanes[channel]:
                await self._pass_on_missed(channel)

    async def _catch_up_on_archives(self, guild: discord.Guild) -> None:
        await self._backlog.seek_archived_threads(guild)
        await self._catch_up(guild.id)

    async def _receive(self, message: discord.Message) -> None:
        with self._bookmarks.passing(_server_of(message), message.id):
            async with self._lanes[message.channel.id]:
                if not message.guild and message.author.id != self._me.id:
                    await self._backlog.add_private_chat(message.author.id, message.channel.id)
                await self._pass_on_missed(message.channel.id)
                await self._pass_on(message)

    async def _pass_on_missed(self, channel: int) -> None:
        async for message, sender in self._backlog.take(channel):
            with self._bookmarks.passing(_server_of(message), message.id):
                await self._pass_on(message, sender)

    async def _pass_on(self, message: discord.Message, sender: Sender | None = None) -> None:
        if not parsing.is_speech(message, self._me.id):
            return
        said = parsing.said(message, await self._channel_of(message), self._me.id, self._settings)
        said = replace(said, sender=sender or said.sender)
        if said.opens_thread:
            self._threads.expect(said)
        await self._link.accept(said)

    async def _channel_of(self, message: discord.Message) -> object:
        """The SDK forgets a thread when it is archived."""
        if message.guild and isinstance(message.channel, discord.PartialMessageable):
            with contextlib.suppress(Refused):
                return await patiently(partial(self._client.fetch_channel, message.channel.id))
        return message.channel


def _now() -> int:
    return discord.utils.time_snowflake(discord.utils.utcnow())


def _server_of(message: discord.Message) -> int:
    return message.guild.id if message.guild else DIRECT
