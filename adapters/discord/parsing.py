"""Turns Discord's messages and interactions into the core's vocabulary."""

import re
from dataclasses import replace
from typing import Any

import discord

from adapters.discord.settings import DiscordSettings
from core.platforms.types import Address, Attachment, Author, ButtonPress, IncomingEvent, IncomingMessage, Quote
from core.sessions.routing import command_line

_USER_MESSAGE_TYPES = (discord.MessageType.default, discord.MessageType.reply)
_MENTION = re.compile(r"<(@!?|@&|#)(\d{1,20})>")
_CUSTOM_EMOJI = re.compile(r"<a?(:\w+:)\d+>")


def is_user_message(message: discord.Message, me: int) -> bool:
    """Not a notice such as a pin or a join, and not the bot's own."""
    return message.type in _USER_MESSAGE_TYPES and message.author.id != me


def is_between_people(message: discord.Message, me: int) -> bool:
    """Said by one person to others."""
    answers = _parse_replied_to(message, me)
    is_for_us = _mentions_bot(message, me) or message.content.startswith("/") or (answers and answers.ours)
    return is_user_message(message, me) and not message.author.bot and not is_for_us


def parse_message(message: discord.Message, channel: object, me: int, settings: DiscordSettings) -> IncomingMessage:
    """`channel` is the message's, looked up if the SDK did not have it."""
    event = IncomingMessage(
        id=str(message.id),
        to=replace(_parse_address(message.channel.id, channel, message.guild is None), reply_to=str(message.id)),
        sender=parse_author(message.author, is_webhook=message.webhook_id is not None),
        text=_message_text(message, me),
        mentioned=_mentions_bot(message, me),
        quote=_parse_replied_to(message, me),
        attachments=parse_attachments(message),
    )
    if event.mentioned and command_line(event) is None and _can_open_thread(channel, settings):
        return replace(event, to=replace(event.to, thread=event.id), opens_thread=True)
    return event


def parse_interaction(interaction: discord.Interaction, token: str) -> IncomingEvent | None:
    data: dict[str, Any] = dict(interaction.data or {})
    to = replace(_parse_address(interaction.channel_id, interaction.channel, _is_private(interaction)), token=token)
    if interaction.type is discord.InteractionType.component and interaction.message:
        action = data["custom_id"].rstrip(" ")
        return ButtonPress(str(interaction.id), to, parse_author(interaction.user), action, str(interaction.message.id))
    if interaction.type is discord.InteractionType.application_command:
        words = [f"/{data['name']}", *(str(option.get("value", "")) for option in data.get("options", ()))]
        return IncomingMessage(str(interaction.id), to, parse_author(interaction.user), " ".join(words), mentioned=True)
    return None


def parse_quote(message: discord.Message, me: int) -> Quote:
    author = message.author
    return Quote(
        str(message.id), author.display_name, _message_text(message, me), author.id == me, parse_attachments(message)
    )


def parse_author(user: discord.User | discord.Member, *, is_webhook: bool = False) -> Author:
    """A webhook posts for anyone who has its address, under any name."""
    roles = tuple(str(role.id) for role in user.roles[1:]) if isinstance(user, discord.Member) else ()  # 0: everyone
    return Author(str(user.id), user.display_name, roles, bot=user.bot or is_webhook, anonymous=is_webhook)


def parse_attachments(message: discord.Message) -> tuple[Attachment, ...]:
    """A ref also says where the message is, because the address in it expires."""
    files = [*message.attachments, *(file for copy in message.message_snapshots for file in copy.attachments)]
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
    """Only what was typed counts: a reply puts its target among `message.mentions` too."""
    return any(_is_bot_mention(match, message.guild, me) for match in _MENTION.finditer(message.content))


def _parse_replied_to(message: discord.Message, me: int) -> Quote | None:
    replied_to = message.reference and message.reference.resolved
    return parse_quote(replied_to, me) if isinstance(replied_to, discord.Message) else None


def _is_bot_mention(mention: re.Match[str], guild: discord.Guild | None, me: int) -> bool:
    """People often pick the bot's own role from the list, since it has the bot's name."""
    if mention[1] != "@&":
        return int(mention[2]) == me
    role = guild.get_role(int(mention[2])) if guild else None
    return bool(role and role.tags and role.tags.bot_id == me)


def _message_text(message: discord.Message, me: int) -> str:
    def named(mention: re.Match[str]) -> str:
        guild, number = message.guild, int(mention[2])
        if _is_bot_mention(mention, guild, me):
            return ""
        if mention[1] == "#":
            return f"#{channel.name}" if guild and (channel := guild.get_channel_or_thread(number)) else mention[0]
        if mention[1] == "@&":
            return f"@{role.name}" if guild and (role := guild.get_role(number)) else mention[0]
        return next((f"@{user.display_name}" for user in message.mentions if user.id == number), mention[0])

    lines = [_CUSTOM_EMOJI.sub(r"\1", _MENTION.sub(named, message.content))]
    lines += (f":{sticker.name}:" for sticker in message.stickers)
    for embed in message.embeds:
        if embed.type == "rich":  # what a bot wrote; the other kinds are link previews
            lines += filter(None, (embed.title, embed.description, *(f"{f.name}: {f.value}" for f in embed.fields)))
    for copy in message.message_snapshots:  # quoted, so that a forwarded command is not run
        lines += (f"> {line}" for line in copy.content.splitlines())
    return "\n".join(lines).strip()


def _parse_address(channel_id: int | None, channel: object, direct: bool) -> Address:
    if isinstance(channel, discord.Thread):
        return Address("discord", str(channel.parent_id), str(channel_id))
    return Address("discord", str(channel_id), direct=direct)


def _is_private(interaction: discord.Interaction) -> bool:
    """An app on someone's account can also be run in their chats with other people."""
    return interaction.guild_id is None and not interaction.context.private_channel


def _can_open_thread(channel: object, settings: DiscordSettings) -> bool:
    if not settings.auto_thread or not isinstance(channel, discord.TextChannel) or channel.guild.me is None:
        return False
    may = channel.permissions_for(channel.guild.me)
    is_excepted = not {str(channel.id), channel.name, "*"}.isdisjoint(settings.no_thread_channels)
    return may.create_public_threads and may.send_messages_in_threads and not is_excepted
