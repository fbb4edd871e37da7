"""Telegram's side of the `Adapter` contract."""

from __future__ import annotations

import contextlib
import logging
import re
import zlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from adapters import downloads
from adapters.telegram import parsing, rendering, updates
from adapters.telegram.api import new_bot, sorted_failures

# isort: split
import aiohttp
from aiogram import Bot, types
from aiogram.exceptions import TelegramBadRequest, TelegramMigrateToChat
from pydantic import ValidationError

from adapters.telegram.pastes import Pastes
from adapters.telegram.settings import TelegramSettings
from core.chat.adapter import (
    Call,
    Gone,
    Limits,
    Link,
    MenuItem,
    Offline,
    Page,
    Per,
    PlatformError,
    Rate,
    Reaction,
    Refused,
)
from core.chat.vocabulary import Address, Attachment, Said
from core.delivery.styled import Styled
from core.tasks import persistently

T = TypeVar("T")
log = logging.getLogger(__name__)

_WRITES = frozenset({Call.SEND, Call.EDIT, Call.UPLOAD})
_DRAFTS = frozenset({Call.STREAM_START, Call.STREAM_GROW, Call.TYPING})  # together, at most 40 in 30 s in a chat
_SIGNS = frozenset({Call.REACT, Call.DELETE})  # Telegram publishes no limit for these
_EMOJI = {Reaction.SEEN: "👀", Reaction.DONE: "👍", Reaction.FAILED: "👎"}
_PHOTOS = (".jpg", ".jpeg", ".png", ".webp")
_MOVED = "moved:"


class Telegram:
    limits = Limits(
        characters=rendering.MOST_UNITS,
        rates=(
            *(Rate(3, 3, Per.CHAT, calls, steady=True) for calls in (_WRITES, _DRAFTS, _SIGNS)),
            *(Rate(20, 60, Per.GROUP, calls) for calls in (_WRITES, _SIGNS)),
            *(Rate(30, 1, Per.BOT, calls) for calls in (_WRITES, _DRAFTS, _SIGNS)),
        ),
        streams_are_drafts=True,
        upload_bytes=50 * 10**6,
    )

    def __init__(self, settings: TelegramSettings) -> None:
        self._settings = settings
        # A group that becomes a supergroup gets a new id. The core goes on knowing it by the old one.
        self._new_ids: dict[str, str] = {}
        self._pastes = Pastes()

    @cached_property
    def _bot(self) -> Bot:
        return new_bot(self._settings)

    async def listen(self, link: Link) -> None:
        self._new_ids |= {key.removeprefix(_MOVED): new for key, new in (await link.notes(_MOVED)).items()}
        with sorted_failures():
            me = await self._bot.me()
        take, on_flowing = partial(self._take, link, me), partial(link.connected, f"@{me.username}")
        if self._settings.webhook_url:
            await updates.serve_webhook(
                self._bot, self._settings, take, lambda trouble: link.troubled(trouble) if trouble else on_flowing()
            )
        else:
            await updates.poll(self._bot, take, on_flowing)

    def fits(self, body: Styled) -> bool:
        return rendering.fits(body)

    async def send(self, to: Address, page: Page, *, key: str) -> str:
        sent = await self._call(self._bot.send_message, to, **_place(to), **rendering.message(page))
        return str(sent.message_id)

    async def edit(self, to: Address, ref: str, page: Page) -> None:
        try:
            await self._call(self._bot.edit_message_text, to, message_id=int(ref), **rendering.message(page))
        except Refused as error:
            if "message is not modified" not in str(error):
                raise

    async def delete(self, to: Address, ref: str) -> None:
        with contextlib.suppress(Gone):
            await self._call(self._bot.delete_message, to, message_id=int(ref))

    def can_stream(self, to: Address) -> bool:
        return to.direct

    async def start_stream(self, to: Address, body: Styled, *, key: str) -> None:
        await self.grow_stream(to, None, body, key=key)

    async def grow_stream(self, to: Address, ref: str | None, body: Styled, *, key: str) -> None:
        draft = {"draft_id": zlib.crc32(key.encode()) // 2 or 1, "can_stop": True, "message_thread_id": _topic(to)}
        await self._call(self._bot.send_message_draft, to, **draft, **rendering.content(body))

    async def end_stream(self, to: Address, ref: str, page: Page) -> None:
        await self.edit(to, ref, page)

    async def typing(self, to: Address) -> None:
        await self._call(self._bot.send_chat_action, to, action="typing", message_thread_id=_topic(to))

    async def react(self, to: Address, reaction: Reaction) -> None:
        marks = [types.ReactionTypeEmoji(emoji=_EMOJI[reaction])]
        await self._call(self._bot.set_message_reaction, to, message_id=int(to.reply_to), reaction=marks)

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        options = _place(to) | {"request_timeout": 600}
        if file.suffix.lower() in _PHOTOS:
            with contextlib.suppress(Refused):  # too large or too narrow for a photo, it can still be a document
                sent = await self._call(self._bot.send_photo, to, photo=types.FSInputFile(file), **options)
                return str(sent.message_id)
        sent = await self._call(self._bot.send_document, to, document=types.FSInputFile(file), **options)
        return str(sent.message_id)

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        with sorted_failures():
            file = await self._bot.get_file(attachment.ref)
        url = self._bot.session.api.file_url(self._bot.token, file.file_path or "")
        try:
            async with contextlib.aclosing(self._bot.session.stream_content(url, timeout=300)) as chunks:
                await downloads.save(chunks, target, limit)
        except (aiohttp.ClientError, TimeoutError) as error:  # its text holds the token
            raise Offline(f"the download failed ({type(error).__name__})") from None

    async def set_menu(self, items: Sequence[MenuItem]) -> None:
        commands = [
            types.BotCommand(command=name, description=item.summary[:256] or name)
            for item in items
            if re.fullmatch(r"[a-z0-9_]{1,32}", name := item.name.replace("-", "_"))
        ]
        with sorted_failures():
            await self._bot.set_my_commands(commands[:100])

    async def close(self) -> None:
        if "_bot" in vars(self):
            await self._bot.session.close()

    async def _call(self, method: Callable[..., Awaitable[T]], to: Address, **fields: Any) -> T:
        with sorted_failures():
            try:
                return await method(chat_id=self._new_ids.get(to.chat, to.chat), **fields)
            except TelegramMigrateToChat as error:
                self._new_ids[to.chat] = str(error.migrate_to_chat_id)
                return await method(chat_id=self._new_ids[to.chat], **fields)
            except TelegramBadRequest as error:
                if "message thread not found" not in error.message:  # deleted; its readers are the whole chat's
                    raise
                return await method(chat_id=self._new_ids.get(to.chat, to.chat), **fields | {"message_thread_id": None})
            except ValidationError:
                raise Refused(f"{to.chat} is not a chat that takes this") from None

    async def _take(self, link: Link, me: types.User, raw: updates.Raw) -> None:
        """An update that failed would come again for ever, ahead of all the others."""
        try:
            await self._pass_on(link, me, types.Update.model_validate(raw))
        except ValidationError as error:  # its text would show the message
            log.error("Skipped an update that aiogram cannot read, at %s", error.errors()[0]["loc"])
        except Exception:
            log.exception("Skipped an update that could not be read")

    async def _pass_on(self, link: Link, me: types.User, update: types.Update) -> None:
        if (message := update.message) and (message.migrate_to_chat_id or message.migrate_from_chat_id):
            old, new = message.migrate_from_chat_id or message.chat.id, message.migrate_to_chat_id or message.chat.id
            self._new_ids[str(old)] = str(new)
            await persistently(partial(link.note, f"{_MOVED}{old}", str(new)))
        if event := parsing.event_of(update, me):
            if message and isinstance(event, Said):
                event = self._pastes.grouped(event, message.date.timestamp())
            receipt = await link.accept(replace(event, to=replace(event.to, chat=self._known_as(event.to.chat))))
            if update.callback_query:
                with contextlib.suppress(PlatformError), sorted_failures():  # too late to answer, after a restart
                    await self._bot.answer_callback_query(
                        update.callback_query.id, receipt.notice[:200] or None, request_timeout=5
                    )

    def _known_as(self, chat: str) -> str:
        """Unless the settings have been given the new id."""
        old = next((old for old, new in self._new_ids.items() if new == chat), chat)
        return chat if old == chat or f'"{chat}"' in self._settings.model_dump_json() else old


def _topic(to: Address) -> int | None:
    return int(to.thread) if to.thread.isdecimal() and to.thread != "1" else None  # General takes no id


def _place(to: Address) -> dict[str, Any]:
    reply = {"message_id": int(to.reply_to), "allow_sending_without_reply": True} if to.reply_to else None
    return {"message_thread_id": _topic(to), "reply_parameters": reply}


def build(settings: TelegramSettings) -> Telegram:
    return Telegram(settings)
