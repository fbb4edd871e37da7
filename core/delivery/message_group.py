"""Makes the messages of one slot show a parcel, one call at a time, with each send on record before it starts."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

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
    PlatformDown,
    PlatformError,
    Rejected,
    StreamsMessages,
    UploadsFiles,
)
from core.platforms.styled import StyledText
from core.platforms.types import Address
from core.storage.sqlite import Database, StorageError, Tx

MAX_UNCONFIRMED_SENDS = 3  # sends of one message to which the platform gave no answer
MAX_SEND_ATTEMPTS = 10  # with those that a crash cut off, which have seldom left
LONG_TEXT = 4000  # characters; laying out more would hold up the event loop, so it is done on a thread
_FIRST_FILE_PART = 1_000_000  # files are numbered apart from the text, whose parts come and go

Parts = dict[int, OutgoingMessage | Path]


@dataclass
class _Message:
    ref: str | None  # None: a send began, and nobody knows how it ended
    sends: int  # how many may have landed
    since: float
    streaming: bool = False  # a native stream that has not been ended
    shows: OutgoingMessage | None = None  # unknown after a restart


@dataclass(frozen=True)
class MessageChange:
    call: CallKind
    part: int
    content: OutgoingMessage | Path | None = None


def record_first_send(tx: Tx, name: str, message: OutboxMessage) -> float | None:
    """Put the first send to a slot on record ahead of time, and return when. None if there can be no such send."""
    query = "INSERT INTO shown (slot, part, platform, chat, at) SELECT ?1, 0, ?2, ?3, ?4"
    unless_begun = " WHERE NOT EXISTS (SELECT 1 FROM shown WHERE slot = ?1) RETURNING at"
    values = name, message.to.platform, message.to.chat, time.time()
    return tx.value(query + unless_begun, *values) if message.body.text.strip() else None


def repeated_files(tx: Tx, name: str, message: OutboxMessage) -> list[Path]:
    """Those that may stand in the chat more than once. Unlike a text, a file cannot say so itself."""
    query = "SELECT 1 FROM shown WHERE slot = ? AND part = ? AND sends > 1"
    return [Path(file) for part, file in enumerate(message.files, _FIRST_FILE_PART) if tx.value(query, name, part)]


class MessageGroup:
    def __init__(
        self, name: str, to: Address, adapter: Adapter, db: Database, notice: StyledText, quoting: str
    ) -> None:
        """`notice` marks a possible repeat, and `quoting` is the `reply_to_mode`."""
        self.slot, self.to, self.adapter = name, to, adapter
        self._db, self._repeat_notice, self._reply_to_mode = db, notice, quoting
        self._messages: dict[int, _Message] = {}  # a retired message has a negative number
        self._draft: tuple[int, OutgoingMessage] | None = None
        self._cuts: SplitCache = {}
        self._unconfirmed_sends: Counter[int] = Counter()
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
        """Seconds since the first of its ordinary messages was sent."""
        sent = [message.since for message in self._messages.values() if not message.streaming]
        return time.time() - min(sent) if sent else 0

    async def load(self) -> None:
        if not self._loaded:
            rows = await self._db.all("SELECT part, ref, sends, at, streaming FROM shown WHERE slot = ?", self.slot)
            self._messages = {part: _Message(*columns) for part, *columns in rows}
            self._loaded = True

    def use_recorded_send(self, at: float) -> None:
        """In place of `load`, after `announce`."""
        self._send_recorded_at, self._loaded = at, True

    async def cancel_recorded_send(self) -> None:
        self._send_recorded_at = None
        await self._save(0, None)

    async def mark_for_resend(self) -> None:
        """Send the text anew, and only then delete what shows it now."""
        for part in [part for part in self._messages if 0 <= part < _FIRST_FILE_PART]:
            await self._save(min(0, *self._messages) - 1, self._messages[part])
            await self._save(part, None)

    def layout(self, message: OutboxMessage) -> Parts:
        """The parts that show `parcel`. Each has room for the notice, in case it must be sent twice."""
        longest = self.adapter.limits.max_characters
        bodies = split(message.body, lambda body: self.adapter.fits(self._repeat_notice + body), longest, self._cuts)
        pages = [OutgoingMessage(body, message.keys if body is bodies[-1] else (), slot=self.slot) for body in bodies]
        return dict(enumerate(pages)) | dict(enumerate(map(Path, message.files), _FIRST_FILE_PART))

    def next_change(self, parts: Parts, *, stream: bool = False) -> MessageChange | None:
        """With `stream`, the last part is to grow natively."""
        for part, content in parts.items():
            if call := self._call_for(part, content, stream and part == len(parts) - 1):
                return MessageChange(call, part, content)
        return next((MessageChange(CallKind.DELETE, part) for part in self._messages if part not in parts), None)

    async def apply(self, change: MessageChange) -> None:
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
            await self._send(part, content, streaming=change.call is CallKind.STREAM_START)
        elif isinstance(content, OutgoingMessage):
            await self._edit(part, content, change.call)

    def _call_for(self, part: int, content: OutgoingMessage | Path, stream: bool) -> CallKind | None:
        message = self._messages.get(part)
        if stream and message is None:
            return (
                None
                if self._draft == (part, content)
                else CallKind.STREAM_GROW
                if self._draft
                else CallKind.STREAM_START
            )
        if message is None or message.ref is None:
            return CallKind.SEND if isinstance(content, OutgoingMessage) else CallKind.UPLOAD
        if message.streaming and not stream:
            return CallKind.STREAM_END
        if isinstance(content, Path) or self._is_shown(content, message.shows):
            return None
        return (
            CallKind.STREAM_GROW
            if message.streaming
            else CallKind.EDIT
            if isinstance(self.adapter, EditsMessages)
            else CallKind.SEND
        )

    def _is_shown(self, message: OutgoingMessage, shown: OutgoingMessage | None) -> bool:
        return message == shown and (message.unfinished == shown.unfinished or not self.adapter.limits.append_only)

    async def _send(self, part: int, content: OutgoingMessage | Path, *, streaming: bool) -> None:
        earlier = self._messages.get(part)
        doubted = earlier if earlier and earlier.ref is None else None
        announced_at, self._send_recorded_at = self._send_recorded_at, None
        message = _Message(None, 1, announced_at or time.time(), streaming)
        shows = content if isinstance(content, OutgoingMessage) else None
        if doubted and shows and (ref := await self._find_sent(doubted)) is not None:
            if ref:
                return await self._save(part, replace(doubted, ref=ref))
        elif doubted and time.time() - doubted.since < self.adapter.limits.dedup_seconds:
            message, shows = replace(doubted), None  # a dropped repeat leaves the first one's text, so an edit follows
        elif doubted:
            message.sends = doubted.sends + 1
        if message.sends > MAX_SEND_ATTEMPTS or (
            message.sends > 1 and self._unconfirmed_sends[part] >= MAX_UNCONFIRMED_SENDS
        ):
            raise DeliveryUnconfirmed("the platform never confirmed it, and it may have arrived")
        try:
            if announced_at:  # its row is there already
                self._messages[part] = message
            else:
                await self._save(part, message)
            ref = await self._transmit(part, content, message)
        except PlatformDown:
            await self._save(part, replace(message, sends=min(message.sends, 2)))  # an outage uses up no sends
            raise
        except MaybeSent:
            self._unconfirmed_sends[part] += not self.adapter.limits.dedup_seconds  # those retries add no copy
            raise
        except (PlatformError, StorageError):
            await self._save(part, earlier)
            raise
        return await self._save(part, replace(message, ref=ref, shows=shows))

    async def _transmit(self, part: int, content: OutgoingMessage | Path, message: _Message) -> str | None:
        quotes = self._reply_to_mode == "all" or (self._reply_to_mode == "first" and part == 0)
        to, key = self.to if quotes else replace(self.to, reply_to=""), self._idempotency_key(message.since)
        if isinstance(content, Path):
            if not isinstance(self.adapter, UploadsFiles):
                raise Rejected("this platform takes no files")
            if not content.is_file() or content.stat().st_size > self.adapter.limits.max_upload_bytes:
                raise Rejected(f"it is gone, or over {self.adapter.limits.max_upload_bytes // 10**6} MB")
            return await self.adapter.upload(to, content, key=key)
        if message.streaming and isinstance(self.adapter, StreamsMessages):
            return await self.adapter.start_stream(self.to, content.body, key=key)
        return await self.adapter.send(to, self._with_repeat_notice(content, message), key=key)

    async def _edit(self, part: int, page: OutgoingMessage, call: CallKind) -> None:
        message, adapter = self._messages[part], self.adapter
        ref = message.ref or ""
        message.shows = None
        try:
            if call is CallKind.STREAM_GROW and isinstance(adapter, StreamsMessages):
                await adapter.update_stream(self.to, ref, page.body, key=self._idempotency_key(message.since))
            elif call is CallKind.STREAM_END and isinstance(adapter, StreamsMessages):
                await adapter.end_stream(self.to, ref, page)
                await self._save(part, message := replace(message, streaming=False))
            elif isinstance(adapter, EditsMessages):
                await adapter.edit(self.to, ref, self._with_repeat_notice(page, message))
        except MessageGone:
            await self._save(part, None)
        else:
            message.shows = page

    async def _delete(self, part: int) -> None:
        message = self._messages[part]
        if (ref := message.ref or await self._find_sent(message)) and isinstance(self.adapter, EditsMessages):
            await self.adapter.delete(self.to, ref)
        await self._save(part, None)

    async def _find_sent(self, doubted: _Message) -> str | None:
        """The message that a doubtful send left: empty if there is none, and None if that cannot be known."""
        if isinstance(self.adapter, FindsSentMessages):
            with contextlib.suppress(Rejected):
                return await self.adapter.find_sent(self.to, self._idempotency_key(doubted.since), doubted.since) or ""
        return None

    def _idempotency_key(self, which: float) -> str:
        """A message's key comes from its time, so that one sent in a deleted one's place is not dropped as a repeat."""
        return hashlib.sha256(f"{self._db.path}:{self.slot}:{which}".encode()).hexdigest()[:24]

    def _with_repeat_notice(self, page: OutgoingMessage, message: _Message) -> OutgoingMessage:
        return replace(page, body=self._repeat_notice + page.body) if message.sends > 1 else page

    async def _save(self, part: int, message: _Message | None) -> None:
        if message is None:
            self._messages.pop(part, None)
            await self._db.run("DELETE FROM shown WHERE slot = ? AND part = ?", self.slot, part)
        else:
            self._messages[part] = message
            state = (message.ref, message.sends, message.streaming, message.since)
            query = "REPLACE INTO shown VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            await self._db.run(query, self.slot, part, self.to.platform, self.to.chat, *state)


class DeliveryUnconfirmed(PlatformError):
    """Sending once more could only add another copy."""
