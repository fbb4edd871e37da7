"""The Telegram adapter: receives updates, and sends, edits and streams messages."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import re
import zlib
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from adapters.common import downloads
from adapters.common.receiving import retry_receive
from adapters.telegram import parsing, rendering, updates
from adapters.telegram.api import make_bot, translate_errors

# isort: split
import aiohttp
from aiogram import Bot, types
from aiogram.exceptions import TelegramBadRequest, TelegramMigrateToChat
from pydantic import ValidationError

from adapters.telegram.menu import DeleteMenu, SetMenu, fit_menu
from adapters.telegram.settings import TelegramSettings
from adapters.telegram.split_messages import SplitMessageGrouper
from adapters.telegram.supergroups import Supergroups
from core.base.text import truncate
from core.platforms.adapter import (
    AdapterHost,
    CallKind,
    Emoji,
    Limits,
    Membership,
    MenuItem,
    MessageGone,
    NotSent,
    OutgoingMessage,
    PlatformError,
    RateLimit,
    RateScope,
    Reaction,
    Rejected,
    RoomInfo,
)
from core.platforms.incoming import Attachment, IncomingEvent, IncomingMessage
from core.platforms.styled import StyledText
from core.platforms.types import Address

T = TypeVar("T")
log = logging.getLogger(__name__)

_WRITE_CALLS = frozenset({CallKind.SEND, CallKind.EDIT, CallKind.UPLOAD})
# Telegram allows a chat 40 of these calls in 30 seconds, counted together.
_DRAFT_CALLS = frozenset({CallKind.STREAM_START, CallKind.STREAM_GROW, CallKind.TYPING})
_OTHER_CALLS = frozenset({CallKind.REACT, CallKind.DELETE})  # Telegram publishes no limit for these
_EMOJI: dict[Reaction, Emoji] = {Reaction.SEEN: "👀", Reaction.DONE: "👍", Reaction.FAILED: "👎"}
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_PRIVACY_MODE = (
    "You cannot hear this group, except for commands and replies to you, because the bot's privacy mode is on. Making"
    " the bot an admin of the group cures that."
)


class TelegramAdapter:
    """Implements `Adapter` with the Bot API. It streams answers as drafts, in private chats only."""

    limits = Limits(
        max_characters=rendering.MAX_LENGTH,
        rate_limits=(
            RateLimit(3, 3, RateScope.CHAT, _WRITE_CALLS, token_bucket=True),
            RateLimit(3, 3, RateScope.CHAT, _DRAFT_CALLS, token_bucket=True),
            RateLimit(3, 3, RateScope.CHAT, _OTHER_CALLS, token_bucket=True),
            RateLimit(20, 60, RateScope.GROUP, _WRITE_CALLS),
            RateLimit(20, 60, RateScope.GROUP, _OTHER_CALLS),
            RateLimit(30, 1, RateScope.BOT, _WRITE_CALLS),
            RateLimit(30, 1, RateScope.BOT, _DRAFT_CALLS),
            RateLimit(30, 1, RateScope.BOT, _OTHER_CALLS),
        ),
        streams_are_drafts=True,
        mentions=True,
        max_upload_bytes=50 * 10**6,
    )

    def __init__(self, settings: TelegramSettings) -> None:
        self._settings = settings
        self._supergroups = Supergroups(settings)
        self._titles: dict[str, str] = {}  # of groups, by id
        self._split_messages = SplitMessageGrouper()
        self._cleared_forums: set[int] = set()
        self._parsing = asyncio.Lock()

    @cached_property
    def _bot(self) -> Bot:
        return make_bot(self._settings)

    async def listen(self, host: AdapterHost) -> None:
        await self._supergroups.load(host)
        with translate_errors():
            me = await self._bot.me()
        on_update = partial(self._on_update, host, me)
        on_connected = partial(host.on_connected, f"@{me.username}")

        def on_webhook_status(error: str) -> None:
            if error:
                host.on_disconnected(error)
            else:
                on_connected()

        if self._settings.webhook_url:
            await updates.serve_webhook(self._bot, self._settings, on_update, on_webhook_status)
        else:
            await updates.poll(self._bot, on_update, on_connected)

    def fits(self, body: StyledText) -> bool:
        return rendering.fits(body)

    async def send(self, to: Address, message: OutgoingMessage, *, key: str) -> str:
        return await self._post(self._bot.send_message, to, **rendering.render_message(message))

    async def edit(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        try:
            await self._call(self._bot.edit_message_text, to, ref=ref, **rendering.render_message(message))
        except Rejected as error:
            if "message is not modified" not in str(error):
                raise

    async def delete(self, to: Address, ref: str) -> None:
        with contextlib.suppress(MessageGone):
            await self._call(self._bot.delete_message, to, ref=ref)

    def can_stream(self, to: Address) -> bool:
        return to.direct

    async def start_stream(self, to: Address, body: StyledText, *, key: str) -> None:
        await self.update_stream(to, None, body, key=key)

    async def update_stream(self, to: Address, ref: str | None, body: StyledText, *, key: str) -> None:
        draft_id = zlib.crc32(key.encode()) // 2 or 1  # a positive 31-bit number that is the same for each update
        draft: dict[str, Any] = {"draft_id": draft_id, "can_stop": True, "message_thread_id": _topic_id(to)}
        await self._call(self._bot.send_message_draft, to, **draft, **rendering.render_text(body))

    async def end_stream(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        await self.edit(to, ref, message)

    async def send_typing(self, to: Address) -> None:
        await self._call(self._bot.send_chat_action, to, action="typing", message_thread_id=_topic_id(to))

    async def react(self, to: Address, reaction: Reaction) -> None:
        await self.add_reaction(to, _EMOJI[reaction])

    async def add_reaction(self, to: Address, emoji: Emoji) -> None:
        reactions = [types.ReactionTypeEmoji(emoji=emoji)]
        await self._call(self._bot.set_message_reaction, to, ref=to.reply_to, reaction=reactions)

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        post = partial(self._post, to=to, request_timeout=600)
        if file.suffix.lower() in _PHOTO_SUFFIXES:
            with contextlib.suppress(Rejected):  # an image that is too large or too narrow is sent as a document
                return await post(self._bot.send_photo, photo=types.FSInputFile(file))
        return await post(self._bot.send_document, document=types.FSInputFile(file))

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        with translate_errors():
            file = await self._bot.get_file(attachment.ref)
        if self._settings.local_mode:
            await downloads.copy(Path(file.file_path or ""), target, limit)
            return
        url = self._bot.session.api.file_url(self._bot.token, file.file_path or "")
        try:
            async with contextlib.aclosing(self._bot.session.stream_content(url, timeout=300)) as chunks:
                await downloads.save(chunks, target, limit)
        except (aiohttp.ClientError, TimeoutError) as error:  # its text contains the token
            raise NotSent(f"the download failed ({type(error).__name__})") from None

    async def describe_room(self, room: Address) -> RoomInfo:
        if room.chat not in self._titles:
            self._titles[room.chat] = (await self._call(self._bot.get_chat, room)).title or ""
        with translate_errors():
            me = await self._bot.me()
        hears_all = me.can_read_all_group_messages or (
            (await self._call(self._bot.get_chat_member, room, user_id=me.id)).status == "administrator"
        )
        supergroup = re.fullmatch(r"-100(\d{10,})", room.chat)  # other groups' messages have no links
        link = f"https://t.me/c/{supergroup[1]}/{{ref}}" if supergroup else ""
        return RoomInfo(self._titles[room.chat], "" if hears_all else _PRIVACY_MODE, link)

    async def find_member(self, room: Address, user: str) -> Membership | None:
        member = await self._call(self._bot.get_chat_member, room, user_id=int(user))
        # A restricted user keeps that status after leaving the chat.
        is_inside = member.status not in ("left", "kicked") and getattr(member, "is_member", True)
        return Membership() if is_inside else None

    async def set_menu(self, items: Sequence[MenuItem]) -> None:
        with translate_errors():
            await self._bot(SetMenu(commands=fit_menu(items)))
            # Telegram keeps the menus that another program set for this bot, and those for these scopes hide ours.
            for scope in ("all_private_chats", "all_group_chats"):
                await self._bot(DeleteMenu(scope={"type": scope}))

    async def _clear_forum_menu(self, chat: types.Chat) -> None:
        """Delete the menu that Hermes sets for each forum, when the forum is first heard from."""
        if chat.is_forum and chat.id not in self._cleared_forums:
            self._cleared_forums.add(chat.id)
            with contextlib.suppress(PlatformError), translate_errors():
                await self._bot(DeleteMenu(scope={"type": "chat", "chat_id": chat.id}), request_timeout=5)

    async def close(self) -> None:
        if "_bot" in vars(self):
            await self._bot.session.close()

    async def _post(self, method: Callable[..., Awaitable[types.Message]], to: Address, **fields: Any) -> str:
        """Send a message in its topic and under the message that it answers, and return its ref."""
        sent = await self._call(method, to, reply_to=to.reply_to, message_thread_id=_topic_id(to), **fields)
        return self._supergroups.ref(to.chat, sent.chat.id, sent.message_id)

    async def _call(
        self, method: Callable[..., Awaitable[T]], to: Address, *, ref: str = "", reply_to: str = "", **fields: Any
    ) -> T:
        """Call a Bot API method for a chat, or for its message `ref`.

        It is retried once if the group has become a supergroup or the topic was deleted.
        """
        target = partial(self._target_fields, to.chat, ref, reply_to)
        with translate_errors():
            try:
                return await method(**target(), **fields)
            except TelegramMigrateToChat as error:
                self._supergroups.new_ids[to.chat] = str(error.migrate_to_chat_id)
                return await method(**target(), **fields)
            except TelegramBadRequest as error:
                if "message thread not found" not in error.message:
                    raise
                # The topic was deleted. Everyone in the chat could read it, so the chat itself is no wider.
                return await method(**target(), **fields | {"message_thread_id": None})
            except ValidationError:
                raise Rejected(f"{to.chat} is not a chat that takes this") from None

    def _target_fields(self, chat: str, ref: str, reply_to: str) -> dict[str, Any]:
        fields: dict[str, Any] = {"chat_id": self._supergroups.new_ids.get(chat, chat)}
        if ref:
            if (number := self._supergroups.message_number(chat, ref)) is None:
                raise MessageGone("the message was sent before the group became a supergroup")
            fields["message_id"] = number
        if reply_to and (number := self._supergroups.message_number(chat, reply_to)):
            fields["reply_parameters"] = {"message_id": number, "allow_sending_without_reply": True}
        return fields

    async def _on_update(self, host: AdapterHost, me: types.User, raw: updates.RawUpdate) -> None:
        """Store one update. One that cannot be read is skipped, or Telegram would redeliver it ahead of all others."""
        try:
            async with self._parsing:  # an update that has to be parsed again is not overtaken
                update, event = await retry_receive(partial(self._parse_update, host, me, raw))
            if event is None:
                return
            receipt = await retry_receive(partial(host.accept, event))
            if update.message:
                await self._clear_forum_menu(update.message.chat)
            if update.callback_query:
                # After a restart it may be too late to answer the press.
                with contextlib.suppress(PlatformError), translate_errors():
                    await self._bot.answer_callback_query(
                        update.callback_query.id, truncate(receipt.notice, 200) or None, request_timeout=5
                    )
        except ValidationError as error:  # its text would show the message
            log.error("Skipped an update that aiogram cannot read, at %s", error.errors()[0]["loc"])
        except Exception:
            log.exception("Skipped an update that could not be read")

    async def _parse_update(
        self, host: AdapterHost, me: types.User, raw: updates.RawUpdate
    ) -> tuple[types.Update, IncomingEvent | None]:
        update = types.Update.model_validate(raw)
        message = update.message
        if message and (message.migrate_to_chat_id or message.migrate_from_chat_id):
            old = message.migrate_from_chat_id or message.chat.id
            new = message.migrate_to_chat_id or message.chat.id
            await self._supergroups.save(host, str(old), str(new))
        if (event := parsing.parse_update(update, me)) is None:
            return update, None
        if message and isinstance(event, IncomingMessage):
            event = self._split_messages.assign_album(event)
        event = self._supergroups.in_old_group(event)
        if message and message.chat.title:
            self._titles[event.to.chat] = message.chat.title
        return update, event


def _topic_id(to: Address) -> int | None:
    return int(to.thread) if to.thread.isdecimal() and to.thread != "1" else None  # topic 1, General, takes no id
