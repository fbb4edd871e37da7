"""Passes one gateway session's events to the core. In each channel, missed messages go before new ones."""

import contextlib
from dataclasses import replace
from functools import partial
from typing import Any

import discord

from adapters.common.catch_up import ReadCursors
from adapters.common.receiving import retry_receive
from adapters.discord import parsing
from adapters.discord.backlog import DM_SERVER_ID, Backlog
from adapters.discord.client import DiscordClient
from adapters.discord.errors import retry_sdk_read
from adapters.discord.interactions import Interactions
from adapters.discord.settings import DiscordSettings
from adapters.discord.threads import Threads
from core.platforms.adapter import AdapterHost, Rejected
from core.platforms.types import Author
from core.storage.tasks import KeyedLocks, Tasks


class DiscordListener:
    """Handles the events of one gateway session. Each reconnection creates a new one."""

    def __init__(
        self,
        client: DiscordClient,
        settings: DiscordSettings,
        interactions: Interactions,
        threads: Threads,
        host: AdapterHost,
        state: dict[str, str],
    ) -> None:
        self._client, self._settings, self._host = client, settings, host
        self._interactions, self._threads = interactions, threads
        self._cursors = ReadCursors(host, state)
        self._backlog = Backlog(client, settings, host, self._cursors, state)
        self._channel_locks = KeyedLocks()
        self._tasks = Tasks()

    @property
    def _me(self) -> discord.ClientUser:
        assert self._client.user is not None
        return self._client.user

    async def run(self) -> None:
        self._client.on_event = self._on_event
        self._tasks.start(self._cursors.save_periodically())
        try:
            await self._client.run_session(self._host.on_disconnected)
        finally:
            self._client.on_event = None
            await self._tasks.cancel()

    def _on_event(self, event: str, *args: Any) -> None:
        match event, args:
            case "connect", _:
                self._tasks.start(self._start_session())
            case "resumed", _:
                self._host.on_connected(self._me.name)
            case "guild_known", [discord.Guild() as guild]:
                self._backlog.add_server(guild)
                self._tasks.start(self._catch_up(guild.id))
                self._tasks.start(self._catch_up_on_archives(guild))
            case "message", [discord.Message() as message]:
                self._tasks.start(self._receive(message))
            case "message_edited", [discord.Message() as message]:
                self._tasks.start(self._receive_edit(message))
            case "interaction", [interaction]:
                self._tasks.start(self._interactions.receive(interaction, self._host))

    async def _start_session(self) -> None:
        for server in (DM_SERVER_ID, *(guild.id for guild in self._client.guilds)):
            await self._cursors.initialize(server, _snowflake_now())
        if self._client.ws.open:
            self._host.on_connected(self._me.name)
        await self._catch_up(DM_SERVER_ID)
        await self._backlog.find_private_chats()
        await self._catch_up(DM_SERVER_ID)

    async def _catch_up(self, server: int) -> None:
        """Forward a server's missed messages one channel at a time, to leave most of the rate limit for answers."""
        await self._cursors.initialize(server, _snowflake_now())
        for channel in self._backlog.channels(server):
            async with self._channel_locks[channel]:
                await self._forward_missed(channel)

    async def _catch_up_on_archives(self, guild: discord.Guild) -> None:
        await self._backlog.find_archived_threads(guild)
        await self._catch_up(guild.id)

    async def _receive(self, message: discord.Message) -> None:
        with self._cursors.processing(_server_id(message), message.id):
            async with self._channel_locks[message.channel.id]:
                if not message.guild and message.author.id != self._me.id:
                    await self._backlog.add_private_chat(message.author.id, message.channel.id)
                await self._forward_missed(message.channel.id)
                await retry_receive(partial(self._forward, message))

    async def _receive_edit(self, message: discord.Message) -> None:
        async with self._channel_locks[message.channel.id]:
            await self._forward_missed(message.channel.id)
            await retry_receive(partial(self._forward, message, is_edit=True))

    async def _forward_missed(self, channel: int) -> None:
        async for missed in self._backlog.read_missed(channel):
            with self._cursors.processing(_server_id(missed.message), missed.message.id):
                await retry_receive(partial(self._forward, missed.message, missed.author, is_edit=missed.is_edit))

    async def _forward(self, message: discord.Message, author: Author | None = None, *, is_edit: bool = False) -> None:
        if not parsing.is_user_message(message, self._me.id):
            return
        event = parsing.parse_message(message, await self._get_channel(message), self._me.id, self._settings)
        edited_at = message.edited_at.timestamp() if is_edit and message.edited_at else 0
        event = replace(event, sender=author or event.sender, edited_at=edited_at)
        if event.opens_thread:
            self._threads.add_pending(event)
        await self._host.accept(event)

    async def _get_channel(self, message: discord.Message) -> object:
        """Return the message's channel. It is fetched if the SDK's cache lacks it, as with an archived thread."""
        if message.guild and isinstance(message.channel, discord.PartialMessageable):
            with contextlib.suppress(Rejected):
                return await retry_sdk_read(partial(self._client.fetch_channel, message.channel.id))
        return message.channel


def _snowflake_now() -> int:
    return discord.utils.time_snowflake(discord.utils.utcnow())


def _server_id(message: discord.Message) -> int:
    return message.guild.id if message.guild else DM_SERVER_ID
