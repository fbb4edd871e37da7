"""Reads a channel's or a thread's earlier messages."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

import discord

from adapters.discord import parsing
from adapters.discord.client import DiscordClient
from adapters.discord.errors import ErrorCode, ignore_errors, translate_errors
from core.platforms.adapter import HistoryWindow, NotSent, Rejected, RoomInfo
from core.platforms.incoming import Quote
from core.platforms.types import Address

_NO_PERMISSION = "You cannot read this channel: you lack the permission View Channel or Read Message History."
_FIRST_SECOND = discord.utils.DISCORD_EPOCH / 1000 + 1  # no id stands for an earlier time


def describe_room(client: DiscordClient, room: Address) -> RoomInfo:
    channel = get_channel(client, room.chat)
    permissions = channel.permissions_for(channel.guild.me)
    return RoomInfo(
        channel.name, "" if permissions.view_channel and permissions.read_message_history else _NO_PERMISSION
    )


async def read(client: DiscordClient, at: Address, window: HistoryWindow) -> list[Quote]:
    channel = get_channel(client, at.chat)
    if not at.thread:
        sources = [channel] if isinstance(channel, discord.abc.Messageable) else []  # a forum has only threads
        found = await asyncio.gather(*(_read(each, window) for each in (*sources, *_active_threads(channel, window))))
        return _select(window, (message for messages in found for message in messages))
    thread = await _get_thread(client, at)
    messages = await _read(thread, window)
    if len(messages) < window.limit and not thread.is_private() and isinstance(channel, discord.abc.Messageable):
        # A thread that was started from a message has that message's id, and the message stays in the channel.
        with ignore_errors(ErrorCode.UNKNOWN_MESSAGE, ErrorCode.NO_ACCESS):
            messages.append(_parse(await channel.fetch_message(thread.id), thread))
    return _select(window, messages)


def _select(window: HistoryWindow, messages: Iterable[Quote]) -> list[Quote]:
    """Within one millisecond, only the ids tell the order."""
    return window.select(sorted(messages, key=lambda message: int(message.ref)))


def get_channel(client: DiscordClient, chat: str) -> discord.abc.GuildChannel:
    channel = client.get_channel(int(chat)) if chat.isdecimal() else None
    if not isinstance(channel, discord.abc.GuildChannel):
        raise NotSent("the bot does not know this channel, or is not connected")
    return channel


async def _get_thread(client: DiscordClient, at: Address) -> discord.Thread:
    """Return the thread, if the room has it. Any channel's id would work in its place, so that has to be checked."""
    thread = None
    if at.thread.isdecimal():
        with ignore_errors(ErrorCode.UNKNOWN_CHANNEL, ErrorCode.NO_ACCESS):
            thread = client.get_channel(int(at.thread)) or await client.fetch_channel(int(at.thread))
    if isinstance(thread, discord.Thread):
        is_open = at.private_thread or not thread.is_private()
        if is_open and str(thread.parent_id) == at.chat:
            return thread
    raise Rejected("this room has no such thread")


def _active_threads(channel: discord.abc.GuildChannel, window: HistoryWindow) -> list[discord.Thread]:
    def last_active(thread: discord.Thread) -> float:
        return discord.utils.snowflake_time(thread.last_message_id or thread.id).timestamp()

    public = [thread for thread in channel.guild.threads if thread.parent_id == channel.id and not thread.is_private()]
    latest = sorted(public, key=last_active, reverse=True)[: window.max_threads]
    return [thread for thread in latest if last_active(thread) >= window.since]


async def _read(channel: discord.abc.Messageable, window: HistoryWindow) -> list[Quote]:
    before = None if window.until is None else datetime.fromtimestamp(max(window.until + 0.002, _FIRST_SECOND), UTC)
    messages = []
    with translate_errors():
        async for message in channel.history(limit=window.limit, before=before):  # newest first
            if message.created_at.timestamp() < window.since:
                break
            if message.type in parsing.USER_MESSAGE_TYPES:
                messages.append(_parse(message, channel))
    return messages


def _parse(message: discord.Message, place: object) -> Quote:
    assert message.guild is not None
    return replace(
        parsing.parse_quote(message, message.guild.me.id),
        author_id=str(message.author.id),
        sent_at=message.created_at.timestamp(),
        thread=str(place.id) if isinstance(place, discord.Thread) else "",
        link=message.jump_url,
    )
