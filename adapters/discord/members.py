"""Finds out whether someone can see a channel or a private thread."""

from discord.http import Route

from adapters.discord import parsing
from adapters.discord.client import DiscordClient
from adapters.discord.errors import DiscordError, ErrorCode, translate_errors
from adapters.discord.history import get_channel
from core.platforms.adapter import Membership
from core.platforms.types import Address


async def find_member(client: DiscordClient, room: Address, user: str) -> Membership | None:
    """The member is fetched each time, because the bot lacks the intent that would report changes to their roles."""
    channel = get_channel(client, room.chat)
    if room.thread and not room.thread.isdecimal():
        return None
    try:
        with translate_errors():
            member = await channel.guild.fetch_member(int(user))
        permissions = channel.permissions_for(member)
        if not permissions.view_channel:
            return None
        if room.thread and not permissions.manage_threads:  # that permission shows every private thread
            path = "/channels/{channel_id}/thread-members/{user}"
            await client.call(Route("GET", path, channel_id=room.thread, user=user))
    except DiscordError as error:
        if error.code in (ErrorCode.UNKNOWN_MEMBER, ErrorCode.UNKNOWN_USER):
            return None
        raise
    return Membership(parsing.parse_author(member).groups, permissions.read_message_history)
