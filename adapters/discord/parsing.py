"""Parses Discord's messages and interactions into the core's events."""

import re
from dataclasses import replace
from typing import Any

import discord

from adapters.discord.content import describe_content, describe_reactions
from adapters.discord.settings import DiscordSettings
from core.platforms.incoming import Attachment, ButtonPress, IncomingEvent, IncomingMessage, Quote
from core.platforms.types import Address, Author
from core.sessions.routing import command_line

# The other types are notices, such as a pin or a join.
USER_MESSAGE_TYPES = (
    *(discord.MessageType.default, discord.MessageType.reply),
    *(discord.MessageType.chat_input_command, discord.MessageType.context_menu_command),  # another bot's answers
)
_MENTION = re.compile(r"<(@!?|@&|#)(\d{1,20})>")
_CUSTOM_EMOJI = re.compile(r"<a?(:\w+:)\d+>")


def is_user_message(message: discord.Message, me: int) -> bool:
    """Return False for the bot's own messages, and for system notices such as a pin or a join."""
    return message.type in USER_MESSAGE_TYPES and message.author.id != me


def parse_message(message: discord.Message, channel: object, me: int, settings: DiscordSettings) -> IncomingMessage:
    """Parse a message. `channel` is its channel, which the caller fetches if the SDK has not cached it."""
    guild_id = message.guild.id if message.guild else None
    event = IncomingMessage(
        id=str(message.id),
        to=replace(_parse_address(message.channel.id, channel, guild_id, guild_id is None), reply_to=str(message.id)),
        sender=parse_author(message.author, is_webhook=message.webhook_id is not None),
        text=_message_text(message, me),
        mentioned=_mentions_bot(message, me),
        quote=_parse_replied_to(message, me),
        attachments=parse_attachments(message),
        to_someone_else=message.content.startswith("<@") and not _mentions_bot(message, me),
        sent_at=message.created_at.timestamp(),
    )
    if event.mentioned and command_line(event) is None and _can_open_thread(channel, settings):
        return replace(event, to=replace(event.to, thread=event.id), opens_thread=True)
    return event


def parse_interaction(interaction: discord.Interaction, token: str) -> IncomingEvent | None:
    """Parse a button press or a slash command. Returns None for any other interaction."""
    data: dict[str, Any] = dict(interaction.data or {})
    at = _parse_address(interaction.channel_id, interaction.channel, interaction.guild_id, _is_private(interaction))
    to = replace(at, token=token)
    if interaction.type is discord.InteractionType.component and interaction.message:
        action = data["custom_id"].rstrip(" ")  # rendering pads duplicate ids with spaces
        return ButtonPress(str(interaction.id), to, parse_author(interaction.user), action, str(interaction.message.id))
    if interaction.type is discord.InteractionType.application_command:
        words = [f"/{data['name']}", *(str(option.get("value", "")) for option in data.get("options", ()))]
        author, sent_at = parse_author(interaction.user), interaction.created_at.timestamp()
        return IncomingMessage(str(interaction.id), to, author, " ".join(words), mentioned=True, sent_at=sent_at)
    return None


def parse_quote(message: discord.Message, me: int) -> Quote:
    """Parse an earlier message. The first in a thread only refers to the message on which the thread was opened."""
    if message.type is discord.MessageType.thread_starter_message and (starter := _parse_replied_to(message, me)):
        return starter
    author = message.author
    text = "\n".join(filter(None, (_message_text(message, me), describe_reactions(message))))
    return Quote(str(message.id), author.display_name, text, author.id == me, parse_attachments(message))


def parse_author(user: discord.User | discord.Member, *, is_webhook: bool = False) -> Author:
    """Parse a user. A webhook is anonymous, because anyone who has its URL can post under any name."""
    roles: tuple[str, ...] = ()
    if isinstance(user, discord.Member):
        roles = tuple(str(role.id) for role in user.roles[1:])  # the first role is @everyone
    return Author(str(user.id), user.display_name, roles, bot=user.bot or is_webhook, anonymous=is_webhook)


def parse_attachments(message: discord.Message) -> tuple[Attachment, ...]:
    """Parse a message's files, forwarded ones included. Each ref names its message too, because the URL expires."""
    files = [*message.attachments, *(file for forwarded in message.message_snapshots for file in forwarded.attachments)]
    return tuple(
        Attachment(
            ref=f"{message.channel.id} {message.id} {file.id} {file.url}",
            name=file.filename,
            media_type=(file.content_type or "").partition(";")[0],
            size=file.size,
            voice=file.is_voice_message(),
            pasted=file.filename == "message.txt",
        )
        for file in files
    )


def _mentions_bot(message: discord.Message, me: int) -> bool:
    """Return whether the text mentions the bot. `message.mentions` also lists the author of a replied-to message."""
    return any(_is_bot_mention(match, message.guild, me) for match in _MENTION.finditer(message.content))


def _parse_replied_to(message: discord.Message, me: int) -> Quote | None:
    replied_to = message.reference and message.reference.resolved
    return parse_quote(replied_to, me) if isinstance(replied_to, discord.Message) else None


def _is_bot_mention(mention: re.Match[str], guild: discord.Guild | None, me: int) -> bool:
    """Return whether this mentions the bot or its own role. People often pick the role, which has the same name."""
    if mention[1] != "@&":
        return int(mention[2]) == me
    role = guild.get_role(int(mention[2])) if guild else None
    return bool(role and role.tags and role.tags.bot_id == me)


def _message_text(message: discord.Message, me: int) -> str:
    """Return all that is shown of the message as plain text. A command gets nothing added, such as a link's preview."""

    def plain(text: str) -> str:
        return _CUSTOM_EMOJI.sub(r"\1", _MENTION.sub(lambda mention: _mention_text(mention, message, me), text)).strip()

    text = plain(message.content if message.type in USER_MESSAGE_TYPES else _notice_text(message))
    return text if text.startswith("/") else "\n".join((text, *map(plain, describe_content(message)))).strip()


def _notice_text(message: discord.Message) -> str:
    try:
        return message.system_content
    except (LookupError, AttributeError, ValueError):  # the SDK counts on parts that it may lack, such as an embed
        return f"[Left out: a Discord notice of the kind {message.type.name.replace('_', ' ')}]"


def _mention_text(mention: re.Match[str], message: discord.Message, me: int) -> str:
    """Return the name for a mention: nothing for the bot's own, and the raw markup if the name is unknown."""
    guild, mentioned_id = message.guild, int(mention[2])
    if _is_bot_mention(mention, guild, me):
        return ""
    if mention[1] == "#":
        channel = guild.get_channel_or_thread(mentioned_id) if guild else None
        return f"#{channel.name}" if channel else mention[0]
    if mention[1] == "@&":
        role = guild.get_role(mentioned_id) if guild else None
        return f"@{role.name}" if role else mention[0]
    return next((f"@{user.display_name}" for user in message.mentions if user.id == mentioned_id), mention[0])


def _parse_address(channel_id: int | None, channel: object, guild_id: int | None, direct: bool) -> Address:
    server = str(guild_id or "")
    if isinstance(channel, discord.Thread):
        parent, is_private = str(channel.parent_id), channel.is_private()
        return Address("discord", parent, str(channel_id), private_thread=is_private, server=server)
    return Address("discord", str(channel_id), direct=direct, server=server)


def _is_private(interaction: discord.Interaction) -> bool:
    """Return whether this is a private chat with the bot. A user-installed app also runs in chats with other people."""
    return interaction.guild_id is None and not interaction.context.private_channel


def _can_open_thread(channel: object, settings: DiscordSettings) -> bool:
    if not settings.auto_thread or not isinstance(channel, discord.TextChannel) or channel.guild.me is None:
        return False
    permissions = channel.permissions_for(channel.guild.me)
    is_excluded = not {str(channel.id), channel.name, "*"}.isdisjoint(settings.no_thread_channels)
    return permissions.create_public_threads and permissions.send_messages_in_threads and not is_excluded
