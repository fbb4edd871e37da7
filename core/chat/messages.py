"""Turns a chat message, with its attachments, its quote and the chat's recent history, into a prompt."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from core.base.errors import UserError
from core.base.text import shorten
from core.chat import backfill, message_limits, turns
from core.delivery.outbox import Outbox, find_slot
from core.history import quoting
from core.models.messages import User
from core.platforms.incoming import IncomingMessage, Quote
from core.platforms.types import Post
from core.runs.questions import Questions
from core.runs.source import source_of_slot
from core.services import Services
from core.sessions import inbox_rows
from core.sessions.inbox_event import InboxEvent
from core.settings.effective import zone_of
from core.storage.sqlite import Tx
from core.storage.tasks import retry_storage

ALBUM_WAIT_SECONDS = 0.8  # an album has no end marker, so it ends when no part has come for this long
_NO_WORDS_NOTE = ": you were called, with no other words"


def handle_if_plain_text(services: Services, tx: Tx, inbox_event: InboxEvent) -> bool:
    """Handle a message inside this transaction if nothing has to be fetched for it. Returns whether it did."""
    message = message_of(inbox_event)
    if message.attachments or message.album or message.quote or backfill.applies_to(services, message):
        return False
    _submit(services, tx, inbox_event, User(message.text, preface=_format_heading(services, inbox_event, message.text)))
    return True


async def handle(services: Services, inbox_event: InboxEvent) -> None:
    """Fetch what a message needs, then submit it. A reply to a source's post is offered to that source first."""
    if (merged := await collect_album(services, inbox_event)) is None:
        return
    if not merged.addressed:  # forgotten, so that an edit can still add the mention
        await retry_storage(partial(services.db.write, partial(inbox_rows.delete, inbox_event=merged)))
        return
    text, prompt = message_of(merged).text, None
    if not await _offer_to_source(services, merged):
        prompt = await retry_storage(partial(build_prompt, services, merged, text))

    def finish(tx: Tx) -> None:
        current = inbox_rows.reload(tx, merged)  # it may have been edited meanwhile, or dropped by `/stop`
        if current and prompt:
            _submit(services, tx, current, with_edited_text(prompt, len(text), message_of(current).text))
        inbox_event.mark_done(tx)

    await retry_storage(partial(services.db.write, finish))


def with_edited_text(prompt: User, old_length: int, text: str) -> User:
    """Replace a message's own words, with which the text of its prompt starts."""
    preface = prompt.preface.replace(_NO_WORDS_NOTE, "") if text else prompt.preface
    return replace(prompt, text=replace_start(prompt.text, old_length, text), preface=preface)


def replace_start(text: str, length: int, start: str) -> str:
    """Replace the first `length` characters. What follows them, such as a transcription, keeps its own line."""
    return "\n".join(filter(None, (start, text[length:].removeprefix("\n"))))


async def collect_album(services: Services, inbox_event: InboxEvent) -> InboxEvent | None:
    """Wait for the rest of an album, and return one event that holds all its parts.

    The first part does this for the whole album, so this returns None for any later part. An event that is in no album
    is returned unchanged.
    """
    if not (isinstance(inbox_event.event, IncomingMessage) and inbox_event.event.album):
        return inbox_event
    parts = await retry_storage(partial(_wait_for_album, services, inbox_event))
    if len(parts) <= 1:
        return inbox_event if parts else None
    merged = replace(inbox_event, event=_merge_parts(parts), addressed=any(part.addressed for part in parts))
    save = partial(_save_merged_album, services, merged=merged, others=parts[1:])
    await retry_storage(partial(services.db.write, save))
    limits = services.profile.settings.message_limits
    if merged.addressed and (cause := message_limits.check_length(limits, merged.event, merged.caller)):
        raise UserError("{cause}", cause=cause)
    return merged


async def build_prompt(services: Services, inbox_event: InboxEvent, text: str) -> User:
    """Build a prompt from `text` and the event's attachments, quoted message and recent chat history."""
    message = inbox_event.event
    if not isinstance(message, IncomingMessage):
        return User(text, preface=_format_heading(services, inbox_event, text))
    prompt = User(text)
    if message.attachments or (message.quote and message.quote.attachments):
        from core.chat.media import prompt_with_attachments

        prompt = await prompt_with_attachments(services, inbox_event, message, text)
    earlier = await backfill.load(services, inbox_event, message)
    context = (
        earlier.preface,
        await _format_quote(services, inbox_event, message.quote) if message.quote else "",
        prompt.preface,
        _format_heading(services, inbox_event, prompt.text),
    )
    return replace(prompt, preface="\n".join(filter(None, context)), seen=earlier.seen)


def _submit(services: Services, tx: Tx, inbox_event: InboxEvent, prompt: User) -> None:
    """Use the message as the answer to the session's open question, or else queue a turn for it."""
    has_files = any(not attachment.voice for attachment in message_of(inbox_event).attachments)
    answer = f"{prompt.preface}\n{prompt.text}" if has_files else prompt.text
    session = inbox_event.load_session(tx)
    try:
        if not services.get(Questions).answer_in_session(tx, session.id, answer, inbox_event.caller):
            turns.submit_message(services, tx, inbox_event, session, prompt)
    except UserError as error:
        services.get(Outbox).put(tx, inbox_event.to, Post(error.text))
    inbox_event.mark_done(tx)


def message_of(inbox_event: InboxEvent) -> IncomingMessage:
    assert isinstance(inbox_event.event, IncomingMessage)
    return inbox_event.event


def _format_heading(services: Services, inbox_event: InboxEvent, text: str) -> str:
    """Return the line above a prompt that gives the time and, in a shared session, the speaker.

    The time is not in the system prompt, which must stay the same to be cached.
    """
    sent_at = inbox_event.event.sent_at if isinstance(inbox_event.event, IncomingMessage) else 0
    caller = inbox_event.caller
    zone = zone_of(services.profile.settings, caller.id)
    moment = datetime.fromtimestamp(sent_at or time.time()).astimezone(zone)
    speaker = f", from {quoting.name_label(caller.name)} ({caller.role})" if inbox_event.is_shared else ""
    note = "" if text else _NO_WORDS_NOTE
    return f"[{moment:%a %Y-%m-%d %H:%M %Z}{speaker}{note}]"


async def _wait_for_album(services: Services, inbox_event: InboxEvent) -> list[InboxEvent]:
    """Return the album's parts once no more arrive. Returns an empty list if an earlier part is collecting them."""
    album = message_of(inbox_event).album
    list_parts = partial(inbox_rows.list_album_parts, conversation=inbox_event.conversation, album=album)
    parts: list[InboxEvent] = []
    # A write waits for a part that is being stored. A read would miss it if the disk is slow, and split the album.
    while len(found := await services.db.write(list_parts)) > len(parts):
        parts = found
        if parts[0].id != inbox_event.id:
            return []
        await asyncio.sleep(ALBUM_WAIT_SECONDS)
    return found


def _merge_parts(parts: Sequence[InboxEvent]) -> IncomingMessage:
    messages = [message_of(part) for part in parts]
    return replace(
        messages[0],
        text="\n".join(message.text for message in messages if message.text),
        mentioned=any(message.mentioned for message in messages),
        attachments=tuple(attachment for message in messages for attachment in message.attachments),
    )


def _save_merged_album(services: Services, tx: Tx, merged: InboxEvent, others: Sequence[InboxEvent]) -> None:
    inbox_rows.save_body(tx, merged, services.secrets)
    for part in others:
        part.mark_done(tx)


async def _quoted_slot(services: Services, inbox_event: InboxEvent, quote: Quote | None) -> str:
    """Return the slot of the quoted message, or an empty string if the bot did not post it."""
    if not (quote and quote.ours):
        return ""
    return await services.db.read(partial(find_slot, at=inbox_event.to, ref=quote.ref)) or ""


async def _offer_to_source(services: Services, inbox_event: InboxEvent) -> bool:
    """Let the source whose post is being replied to handle the reply. Returns whether it did."""
    slot = await retry_storage(partial(_quoted_slot, services, inbox_event, message_of(inbox_event).quote))
    source = source_of_slot(services, slot)
    return source is not None and await source.handle_reply(slot, inbox_event)


async def _format_quote(services: Services, inbox_event: InboxEvent, quote: Quote) -> str:
    slot = await _quoted_slot(services, inbox_event, quote)
    context = ""
    if source := source_of_slot(services, slot):
        context = await source.reply_context(slot, inbox_event)
    max_length = services.profile.settings.message_limits.characters
    text = shorten(services.secrets.mask(quote.text), max_length, whole="the chat")
    text = text if quote.ours else quoting.quoted(text)
    return f"{context}\n[In reply to {quoting.author_label(quote)}: {text}]".lstrip()
