"""Parses Telegram's updates into the core's events."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from adapters.telegram.content import describe_content, origin_name
from core.platforms.incoming import Attachment, ButtonPress, IncomingEvent, IncomingMessage, Quote
from core.platforms.types import Address, Author

if TYPE_CHECKING:
    from aiogram.types import ExternalReplyInfo, Message, Update, User

UPDATE_KINDS = ["message", "edited_message", "callback_query", "stopped_message_generation"]

# `/command@bot`. Only this form counts as a mention, because a bare command in a group may be meant for another bot.
_NAMED_COMMAND = re.compile(r"\s*[/／][\w-]+(@\w+)(?=\s|[.!?]*$)")
DEFAULT_FILE_NAMES = {
    "voice": "voice.ogg",
    "video_note": "video.mp4",
    "animation": "animation.mp4",
    "document": "file",
    "audio": "audio.mp3",
    "video": "video.mp4",
}


def parse_update(update: Update, me: User) -> IncomingEvent | None:
    """Return the update's event, or None if the core has no use for it."""
    if message := update.message or update.edited_message:
        return _parse_message(message, me, is_edit=update.message is None)
    if (press := update.callback_query) and press.message and press.data:
        to = _parse_address(press.message, reply_to="")
        return ButtonPress(
            f"press:{press.id}", to, _parse_user(press.from_user), press.data, str(press.message.message_id)
        )
    if stop := update.stopped_message_generation:  # sent only in private chats, where the chat id is the user id
        to = Address("telegram", str(stop.chat.id), str(stop.message_thread_id or ""), direct=True)
        return ButtonPress(f"stop:{to.chat}:{stop.draft_id}", to, Author(to.chat, stop.chat.full_name), "/stop", "")
    return None


def _parse_message(message: Message, me: User, *, is_edit: bool) -> IncomingMessage | None:
    text, mentioned = _strip_bot_mentions(message, me)
    if command := _NAMED_COMMAND.match(text):
        if command[1].lower() != f"@{me.username}".lower():
            return None
        text, mentioned = text.replace(command[1], "", 1), True
    if not text.startswith("/"):
        text = "\n".join(filter(None, (text, *describe_content(message))))
    attachments = _parse_attachments(message)
    if not (text or attachments or mentioned) or message.is_automatic_forward:
        return None
    return IncomingMessage(
        id=f"{me.id}:{message.chat.id}:{message.message_id}",
        to=_parse_address(message, reply_to=str(message.message_id)),
        sender=_parse_author(message),
        text=_with_origin(message, text),
        mentioned=mentioned,
        quote=_parse_quote(message, me),
        attachments=attachments,
        album=message.media_group_id or "",
        to_someone_else=not mentioned and _starts_with_mention(message),
        sent_at=message.date.timestamp(),
        edited_at=(message.edit_date or message.date.timestamp()) if is_edit else 0,
    )


def _starts_with_mention(message: Message) -> bool:
    entities = message.entities or message.caption_entities or ()
    return any(entity.offset == 0 and entity.type in ("mention", "text_mention") for entity in entities)


def _strip_bot_mentions(message: Message, me: User) -> tuple[str, bool]:
    """Return the text without mentions of the bot and with hidden links written out, and whether it had any."""
    # Entity offsets count UTF-16 code units.
    encoded = (message.text or message.caption or "").encode("utf-16-le", "surrogatepass")
    mentioned = False
    username = f"@{me.username}".lower()
    for entity in sorted(message.entities or message.caption_entities or (), key=lambda entity: -entity.offset):
        start, end = 2 * entity.offset, 2 * (entity.offset + entity.length)
        by_name = entity.type == "mention" and encoded[start:end].decode("utf-16-le", "replace").lower() == username
        if by_name or (entity.user and entity.user.id == me.id):
            encoded, mentioned = encoded[:start] + encoded[end:], True
        elif entity.url:
            encoded = encoded[:end] + f" ({entity.url})".encode("utf-16-le", "surrogatepass") + encoded[end:]
    return encoded.decode("utf-16-le", "replace"), mentioned


def _with_origin(message: Message, text: str) -> str:
    """Say who wrote a forwarded message. The prefix also keeps a forwarded command from being run."""
    prefix = f"[Forwarded from {origin_name(message.forward_origin)}] " if message.forward_origin else ""
    return (prefix + text).strip()


def _quoted_text(message: Message, me: User) -> str:
    text = "\n".join(filter(None, (_strip_bot_mentions(message, me)[0], *describe_content(message))))
    if not (text or _parse_attachments(message)):  # a notice, such as that someone joined, or a kind that is new
        text = f"[Left out: a Telegram message of the kind {message.content_type.lower().replace('_', ' ')}]"
    return _with_origin(message, text)


def _parse_address(message: Any, reply_to: str) -> Address:
    """Return where a message was sent.

    A chain of replies has a thread id too, but only a topic counts as a thread. A button press may come with a stub of
    a message that lacks `is_topic_message`.
    """
    topic = message.message_thread_id if getattr(message, "is_topic_message", None) else None
    return Address("telegram", str(message.chat.id), str(topic or ""), message.chat.type == "private", reply_to)


def _parse_author(message: Message) -> Author:
    if message.sender_chat or not message.from_user:  # `from` is then a placeholder user that all chats share
        chat = message.sender_chat or message.chat
        return Author(str(chat.id), chat.full_name, anonymous=True)
    return _parse_user(message.from_user)


def _parse_user(user: User) -> Author:
    return Author(str(user.id), user.full_name, bot=user.is_bot)


def _parse_quote(message: Message, me: User) -> Quote | None:
    if elsewhere := message.external_reply:  # a reply to a message in another chat or topic
        text = message.quote.text if message.quote else "[Left out: any text of this message in another chat]"
        text = "\n".join((text, *describe_content(elsewhere)))
        return Quote("", origin_name(elsewhere.origin), text, attachments=_parse_attachments(elsewhere))
    target = message.reply_to_message
    if target is None or target.forum_topic_created:  # everything in a topic "replies" to its first message
        return None
    author = _parse_author(target)
    text = message.quote.text if message.quote else _quoted_text(target, me)
    return Quote(str(target.message_id), author.name, text, author.id == str(me.id), _parse_attachments(target))


def _parse_attachments(message: Message | ExternalReplyInfo) -> tuple[Attachment, ...]:
    if sizes := message.photo or (message.live_photo and message.live_photo.photo):
        largest = sizes[-1]
        return (Attachment(largest.file_id, "photo.jpg", "image/jpeg", largest.file_size),)
    for field, default_name in DEFAULT_FILE_NAMES.items():
        if file := getattr(message, field):
            name, media_type = getattr(file, "file_name", None), getattr(file, "mime_type", None)
            return (Attachment(file.file_id, name or default_name, media_type or "", file.file_size, field == "voice"),)
    return ()
