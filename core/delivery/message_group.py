"""Brings the platform messages of one slot up to date with a post, one platform call at a time.

Each send is recorded in the `shown` table before it starts, so that after a crash a repeat can be recognised.
"""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from core.delivery.outbox import OutboxMessage
from core.delivery.splitting import SplitCache, split
from core.platforms.adapter import (
    Adapter,
    CallKind,
    EditsMessages,
    FindsSentMessages,
    MaybeSent,
    MessageGone,
    OutgoingMessage,
    PlatformError,
    Rejected,
    RenderedButton,
    StreamsMessages,
    UploadsFiles,
)
from core.platforms.styled import StyledText
from core.platforms.types import Address
from core.storage.sqlite import Database, StorageError, Tx

LONG_TEXT = 4000  # characters; a longer text is laid out on a thread, so as not to block the event loop
FIRST_FILE_PART = 1_000_000  # files have their own range of part numbers, because the count of text parts changes

Parts = dict[int, OutgoingMessage | Path]  # what each part of a group should show, by part number


@dataclass
class _SentMessage:
    """One platform message of a group: its row in the `shown` table, and what it shows."""

    ref: str | None  # None: a send has started, and its result is unknown
    sends: int  # how many copies may have arrived
    sent_at: float
    streaming: bool = False  # a native stream that has not been ended
    shows: OutgoingMessage | None = None  # its current content; None if unknown, as after a restart


class MessageChange(NamedTuple):
    """One platform call that brings a group closer to what it should show."""

    call: CallKind
    part: int
    content: OutgoingMessage | Path | None = None


def record_first_send(tx: Tx, slot: str, message: OutboxMessage) -> float | None:
    """Record the first send to a slot in the caller's transaction, which saves a commit before sending.

    Return the time of the record, or None if the message has no text or the slot has been sent to before.
    """
    if not message.body.text.strip():
        return None
    query = """
        INSERT INTO shown (slot, part, platform, chat, at) SELECT ?1, 0, ?2, ?3, ?4
        WHERE NOT EXISTS (SELECT 1 FROM shown WHERE slot = ?1) RETURNING at
    """
    recorded_at: float | None = tx.value(query, slot, message.to.platform, message.to.chat, time.time())
    return recorded_at


def has_shown_in(tx: Tx, at: Address) -> bool:
    """Return whether the bot is known to have posted in a chat."""
    query = "SELECT 1 FROM shown WHERE platform = ? AND chat = ? AND ref IS NOT NULL LIMIT 1"
    return bool(tx.value(query, at.platform, at.chat))


class MessageGroup:
    """The platform messages that show one slot.

    To show a post, `apply` each `next_change` for its parts until there is none.
    """

    def __init__(
        self, slot: str, to: Address, adapter: Adapter, db: Database, repeat_notice: StyledText, reply_to_mode: str
    ) -> None:
        self.slot, self.to, self.adapter = slot, to, adapter
        self._db, self._repeat_notice, self._reply_to_mode = db, repeat_notice, reply_to_mode
        self._messages: dict[int, _SentMessage] = {}  # by part; one that awaits deletion has a negative number
        self._draft: tuple[int, OutgoingMessage] | None = None
        self._split_cache: SplitCache = {}
        self._loaded = False
        self._send_recorded_at: float | None = None

    @property
    def is_empty(self) -> bool:
        return not self._messages and not self._draft

    @property
    def has_unconfirmed_send(self) -> bool:
        return any(message.ref is None for message in self._messages.values())

    @property
    def age(self) -> float:
        """The seconds since the group's first message was sent, not counting native streams."""
        sent = [message.sent_at for message in self._messages.values() if not message.streaming]
        return time.time() - min(sent) if sent else 0

    async def load(self) -> None:
        """Read the group's messages from the database, unless they are known already."""
        if not self._loaded:
            rows = await self._db.all("SELECT part, ref, sends, at, streaming FROM shown WHERE slot = ?", self.slot)
            self._messages = {part: _SentMessage(*columns) for part, *columns in rows}
            self._loaded = True

    def skip_loading(self) -> None:
        """Spare `load` its query, for a slot to which only this group can have sent anything."""
        self._loaded = True

    def use_recorded_send(self, at: float) -> None:
        """Use the row that `record_first_send` wrote for the first send. This takes the place of `load`."""
        self._send_recorded_at, self._loaded = at, True

    async def cancel_recorded_send(self) -> None:
        """Delete the row that `record_first_send` wrote, if it is unused, because the send cannot start yet."""
        if self._send_recorded_at:
            await self._save(0, None)
            self._send_recorded_at = None

    async def mark_for_resend(self) -> None:
        """Make the next changes send the text as new messages, and only then delete the current ones."""
        for part in [part for part in self._messages if 0 <= part < FIRST_FILE_PART]:
            await self._save(min(0, *self._messages) - 1, self._messages[part])
            await self._save(part, None)

    def split(self, body: StyledText, max_parts: int | None = None) -> list[StyledText]:
        """Split a text into messages. Each leaves space for the repeat notice, in case it is sent twice."""

        def fits(part: StyledText) -> bool:
            return self.adapter.fits(self._repeat_notice + part)

        return split(body, fits, self.adapter.limits.max_characters, self._split_cache, max_parts=max_parts)

    def text_parts(self, bodies: list[StyledText], buttons: tuple[tuple[RenderedButton, ...], ...]) -> Parts:
        """Return the parts that show these texts, with the buttons under the last."""
        last = len(bodies) - 1
        return {
            part: OutgoingMessage(body, buttons if part == last else (), slot=self.slot)
            for part, body in enumerate(bodies)
        }

    def finished_parts(self, parts: Parts) -> Parts:
        """Return the parts that are already shown as they should be."""
        return {part: content for part, content in parts.items() if not self._call_for(part, content, stream=False)}

    def repeated_files(self, parts: Parts) -> list[Path]:
        repeated = (parts.get(part) for part, message in self._messages.items() if message.sends > 1)
        return [content for content in repeated if isinstance(content, Path)]

    async def find_unconfirmed(self, change: MessageChange) -> bool:
        """Ask the platform about an earlier send of this part that it never confirmed. Return True if it arrived."""
        message = self._messages.get(change.part)
        if message is None or message.ref is not None or isinstance(change.content, Path):
            return False
        if (found := await self._find_sent(message)) is not None:
            await self._save(change.part, replace(message, ref=found) if found else None)
        return bool(found)

    def possible_copies(self, part: int) -> tuple[int, float] | None:
        """Return how many copies of a part may have arrived, and the age of the last, if a send could add another."""
        message = self._messages.get(part)
        if message is None or message.ref is not None or self._would_drop_repeat(message):
            return None
        return message.sends, time.time() - message.sent_at

    def next_change(self, parts: Parts, *, stream: bool = False) -> MessageChange | None:
        """Return the next call that is needed to show `parts`, or None. With `stream`, the last part is streamed."""
        for part, content in parts.items():
            if call := self._call_for(part, content, stream and part == len(parts) - 1):
                return MessageChange(call, part, content)
        for part in self._messages:
            if part not in parts:
                return MessageChange(CallKind.DELETE, part)
        return None

    async def apply(self, change: MessageChange, on_sent: Callable[[], None]) -> None:
        """Make one platform call, and record its result. For a new message, `on_sent` is called between the two."""
        part, content = change.part, change.content
        if content is None:
            await self._delete(part)
        elif change.call in (CallKind.STREAM_START, CallKind.STREAM_GROW) and self.adapter.limits.streams_are_drafts:
            assert isinstance(self.adapter, StreamsMessages) and isinstance(content, OutgoingMessage)
            if change.call is CallKind.STREAM_START:
                await self.adapter.start_stream(self.to, content.body, key=self._idempotency_key(part))
            else:
                await self.adapter.update_stream(self.to, None, content.body, key=self._idempotency_key(part))
            self._draft = part, content
        elif change.call in (CallKind.SEND, CallKind.UPLOAD, CallKind.STREAM_START):
            await self._send(part, content, on_sent, streaming=change.call is CallKind.STREAM_START)
        elif isinstance(content, OutgoingMessage):
            await self._edit(part, content, change.call)

    def _call_for(self, part: int, content: OutgoingMessage | Path, stream: bool) -> CallKind | None:
        """Return the call that makes one part show `content`, or None if it already does."""
        message = self._messages.get(part)
        if stream and message is None:
            if self._draft == (part, content):
                return None
            return CallKind.STREAM_GROW if self._draft else CallKind.STREAM_START
        if message is None or message.ref is None:
            return CallKind.SEND if isinstance(content, OutgoingMessage) else CallKind.UPLOAD
        if message.streaming and not stream:
            return CallKind.STREAM_END
        if isinstance(content, Path) or self._is_shown(content, message.shows):
            return None
        if message.streaming:
            return CallKind.STREAM_GROW
        return CallKind.EDIT if isinstance(self.adapter, EditsMessages) else CallKind.SEND

    def _is_shown(self, message: OutgoingMessage, shown: OutgoingMessage | None) -> bool:
        return message == shown and (message.unfinished == shown.unfinished or not self.adapter.limits.append_only)

    async def _send(
        self, part: int, content: OutgoingMessage | Path, on_sent: Callable[[], None], *, streaming: bool
    ) -> None:
        """Send a new message. One that may be a repeat is sent under the same key, or else says so."""
        earlier = self._messages.get(part)
        unconfirmed = earlier if earlier and earlier.ref is None else None
        recorded_at, self._send_recorded_at = self._send_recorded_at, None
        message = _SentMessage(None, 1, recorded_at or time.time(), streaming)
        shows = content if isinstance(content, OutgoingMessage) else None
        if unconfirmed and self._would_drop_repeat(unconfirmed):
            # If the platform drops the repeat, the first text stays, so an edit must follow.
            message, shows = replace(unconfirmed), None
        elif unconfirmed:
            message.sends = unconfirmed.sends + 1
        try:
            if recorded_at:  # `record_first_send` has written its row
                self._messages[part] = message
            else:
                await self._save(part, message)
            ref = await self._transmit(part, content, message)
        except MaybeSent:
            raise
        except (PlatformError, StorageError):
            await self._save(part, earlier)
            raise
        on_sent()
        await self._save(part, replace(message, ref=ref, shows=shows))

    def _would_drop_repeat(self, unconfirmed: _SentMessage) -> bool:
        return 0 <= time.time() - unconfirmed.sent_at < self.adapter.limits.dedup_seconds

    async def _transmit(self, part: int, content: OutgoingMessage | Path, message: _SentMessage) -> str | None:
        quotes = self._reply_to_mode == "all" or (self._reply_to_mode == "first" and part == 0)
        to = self.to if quotes else replace(self.to, reply_to="")
        key = self._idempotency_key(message.sent_at)
        if isinstance(content, Path):
            if not isinstance(self.adapter, UploadsFiles):
                raise Rejected("this platform takes no files")
            if not content.is_file() or content.stat().st_size > self.adapter.limits.max_upload_bytes:
                raise Rejected(f"it is gone, or over {self.adapter.limits.max_upload_bytes // 10**6} MB")
            return await self.adapter.upload(to, content, key=key)
        if message.streaming and isinstance(self.adapter, StreamsMessages):
            return await self.adapter.start_stream(self.to, content.body, key=key)
        return await self.adapter.send(to, self._with_repeat_notice(content, message), key=key)

    async def _edit(self, part: int, content: OutgoingMessage, call: CallKind) -> None:
        message, adapter = self._messages[part], self.adapter
        ref = message.ref or ""
        message.shows = None
        try:
            if call is CallKind.STREAM_GROW and isinstance(adapter, StreamsMessages):
                await adapter.update_stream(self.to, ref, content.body, key=self._idempotency_key(message.sent_at))
            elif call is CallKind.STREAM_END and isinstance(adapter, StreamsMessages):
                await adapter.end_stream(self.to, ref, content)
                message = replace(message, streaming=False)
                await self._save(part, message)
            elif isinstance(adapter, EditsMessages):
                await adapter.edit(self.to, ref, self._with_repeat_notice(content, message))
        except MessageGone:
            await self._save(part, None)
        else:
            message.shows = content

    async def _delete(self, part: int) -> None:
        message = self._messages[part]
        ref = message.ref or await self._find_sent(message)
        if ref and isinstance(self.adapter, EditsMessages):
            await self.adapter.delete(self.to, ref)
        await self._save(part, None)

    async def _find_sent(self, unconfirmed: _SentMessage) -> str | None:
        """Look for the message of an unconfirmed send. Return its ref, "" if there is none, or None if unknown."""
        if isinstance(self.adapter, FindsSentMessages):
            with contextlib.suppress(Rejected):
                key = self._idempotency_key(unconfirmed.sent_at)
                return await self.adapter.find_sent(self.to, key, unconfirmed.sent_at) or ""
        return None

    def _idempotency_key(self, seed: float) -> str:
        """Derive a key from a message's send time, or from a draft's part number.

        The time is used so that the platform does not drop, as a repeat, a message that replaces a deleted one.
        """
        return hashlib.sha256(f"{self._db.path}:{self.slot}:{seed}".encode()).hexdigest()[:24]

    def _with_repeat_notice(self, content: OutgoingMessage, message: _SentMessage) -> OutgoingMessage:
        return replace(content, body=self._repeat_notice + content.body) if message.sends > 1 else content

    async def _save(self, part: int, message: _SentMessage | None) -> None:
        """Store the state of one part, in memory and in the database. None deletes it."""
        if message is None:
            self._messages.pop(part, None)
            await self._db.run("DELETE FROM shown WHERE slot = ? AND part = ?", self.slot, part)
        else:
            self._messages[part] = message
            state = (message.ref, message.sends, message.streaming, message.sent_at)
            query = "REPLACE INTO shown VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            await self._db.run(query, self.slot, part, self.to.platform, self.to.chat, *state)
