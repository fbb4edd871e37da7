"""Makes the messages of one slot show a parcel, one call at a time, with each send on record before it starts."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from core.chat.adapter import (
    Adapter,
    Call,
    Down,
    Edits,
    Gone,
    Page,
    PlatformError,
    Recalls,
    Refused,
    Streams,
    Unsure,
    Uploads,
)
from core.chat.vocabulary import Address
from core.delivery.outbox import Parcel
from core.delivery.splitting import Cuts, split
from core.delivery.styled import Styled
from core.storage.sqlite import Database, StorageFailure, Tx

MOST_DOUBTS = 3  # sends of one message to which the platform gave no answer
MOST_SENDS = 10  # with those that a crash cut off, which have seldom left
LONG_TEXT = 4000  # characters; laying out more would hold up the event loop, so it is done on a thread
_FIRST_FILE = 1_000_000  # files are numbered apart from the text, whose parts come and go

Parts = dict[int, Page | Path]


@dataclass
class _Message:
    ref: str | None  # None: a send began, and nobody knows how it ended
    sends: int  # how many may have landed
    since: float
    streaming: bool = False  # a native stream that has not been ended
    shows: Page | None = None  # unknown after a restart


@dataclass(frozen=True)
class Change:
    call: Call
    part: int
    content: Page | Path | None = None


def announce(tx: Tx, name: str, parcel: Parcel) -> float | None:
    """Put the first send to a slot on record ahead of time, and return when. None if there can be no such send."""
    query = "INSERT INTO shown (slot, part, platform, chat, at) SELECT ?1, 0, ?2, ?3, ?4"
    unless_begun = " WHERE NOT EXISTS (SELECT 1 FROM shown WHERE slot = ?1) RETURNING at"
    values = name, parcel.to.platform, parcel.to.chat, time.time()
    return tx.value(query + unless_begun, *values) if parcel.body.text.strip() else None


def repeated_files(tx: Tx, name: str, parcel: Parcel) -> list[Path]:
    """Those that may stand in the chat more than once. Unlike a text, a file cannot say so itself."""
    query = "SELECT 1 FROM shown WHERE slot = ? AND part = ? AND sends > 1"
    return [Path(file) for part, file in enumerate(parcel.files, _FIRST_FILE) if tx.value(query, name, part)]


class Slot:
    def __init__(self, name: str, to: Address, adapter: Adapter, db: Database, notice: Styled, quoting: str) -> None:
        """`notice` marks a possible repeat, and `quoting` is the `reply_to_mode`."""
        self.name, self.to, self.adapter = name, to, adapter
        self._db, self._notice, self._quoting = db, notice, quoting
        self._messages: dict[int, _Message] = {}  # a retired message has a negative number
        self._draft: tuple[int, Page] | None = None
        self._cuts: Cuts = {}
        self._doubts: Counter[int] = Counter()
        self._loaded = False
        self._announced_at: float | None = None

    @property
    def is_blank(self) -> bool:
        return not self._messages and not self._draft

    @property
    def is_in_doubt(self) -> bool:
        return any(message.ref is None for message in self._messages.values())

    @property
    def edited_for(self) -> float:
        """Seconds since the first of its ordinary messages was sent."""
        sent = [message.since for message in self._messages.values() if not message.streaming]
        return time.time() - min(sent) if sent else 0

    async def load(self) -> None:
        if not self._loaded:
            rows = await self._db.all("SELECT part, ref, sends, at, streaming FROM shown WHERE slot = ?", self.name)
            self._messages = {part: _Message(*columns) for part, *columns in rows}
            self._loaded = True

    def take_announcement(self, at: float) -> None:
        """In place of `load`, after `announce`."""
        self._announced_at, self._loaded = at, True

    async def withdraw_announcement(self) -> None:
        self._announced_at = None
        await self._keep(0, None)

    async def retire(self) -> None:
        """Send the text anew, and only then delete what shows it now."""
        for part in [part for part in self._messages if 0 <= part < _FIRST_FILE]:
            await self._keep(min(0, *self._messages) - 1, self._messages[part])
            await self._keep(part, None)

    def layout(self, parcel: Parcel) -> Parts:
        """The parts that show `parcel`. Each has room for the notice, in case it must be sent twice."""
        longest = self.adapter.limits.characters
        bodies = split(parcel.body, lambda body: self.adapter.fits(self._notice + body), longest, self._cuts)
        pages = [Page(body, parcel.keys if body is bodies[-1] else (), slot=self.name) for body in bodies]
        return dict(enumerate(pages)) | dict(enumerate(map(Path, parcel.files), _FIRST_FILE))

    def next_change(self, parts: Parts, *, stream: bool = False) -> Change | None:
        """With `stream`, the last part is to grow natively."""
        for part, content in parts.items():
            if call := self._call_for(part, content, stream and part == len(parts) - 1):
                return Change(call, part, content)
        return next((Change(Call.DELETE, part) for part in self._messages if part not in parts), None)

    async def apply(self, change: Change) -> None:
        part, content = change.part, change.content
        if content is None:
            await self._delete(part)
        elif change.call in (Call.STREAM_START, Call.STREAM_GROW) and self.adapter.limits.streams_are_drafts:
            assert isinstance(self.adapter, Streams) and isinstance(content, Page)
            if change.call is Call.STREAM_START:
                await self.adapter.start_stream(self.to, content.body, key=self._key(part))
            else:
                await self.adapter.grow_stream(self.to, None, content.body, key=self._key(part))
            self._draft = part, content
        elif change.call in (Call.SEND, Call.UPLOAD, Call.STREAM_START):
            await self._send(part, content, streaming=change.call is Call.STREAM_START)
        elif isinstance(content, Page):
            await self._edit(part, content, change.call)

    def _call_for(self, part: int, content: Page | Path, stream: bool) -> Call | None:
        message = self._messages.get(part)
        if stream and message is None:
            return None if self._draft == (part, content) else Call.STREAM_GROW if self._draft else Call.STREAM_START
        if message is None or message.ref is None:
            return Call.SEND if isinstance(content, Page) else Call.UPLOAD
        if message.streaming and not stream:
            return Call.STREAM_END
        if isinstance(content, Path) or self._is_shown(content, message.shows):
            return None
        return Call.STREAM_GROW if message.streaming else Call.EDIT if isinstance(self.adapter, Edits) else Call.SEND

    def _is_shown(self, page: Page, shown: Page | None) -> bool:
        return page == shown and (page.unfinished == shown.unfinished or not self.adapter.limits.scrolls)

    async def _send(self, part: int, content: Page | Path, *, streaming: bool) -> None:
        earlier = self._messages.get(part)
        doubted = earlier if earlier and earlier.ref is None else None
        announced_at, self._announced_at = self._announced_at, None
        message = _Message(None, 1, announced_at or time.time(), streaming)
        shows = content if isinstance(content, Page) else None
        if doubted and shows and (ref := await self._recall(doubted)) is not None:
            if ref:
                return await self._keep(part, replace(doubted, ref=ref))
        elif doubted and time.time() - doubted.since < self.adapter.limits.drops_repeats_for:
            message, shows = replace(doubted), None  # a dropped repeat leaves the first one's text, so an edit follows
        elif doubted:
            message.sends = doubted.sends + 1
        if message.sends > MOST_SENDS or (message.sends > 1 and self._doubts[part] >= MOST_DOUBTS):
            raise Unconfirmed("the platform never confirmed it, and it may have arrived")
        try:
            if announced_at:  # its row is there already
                self._messages[part] = message
            else:
                await self._keep(part, message)
            ref = await self._transmit(part, content, message)
        except Down:
            await self._keep(part, replace(message, sends=min(message.sends, 2)))  # an outage uses up no sends
            raise
        except Unsure:
            self._doubts[part] += not self.adapter.limits.drops_repeats_for  # those retries add no copy
            raise
        except (PlatformError, StorageFailure):
            await self._keep(part, earlier)
            raise
        return await self._keep(part, replace(message, ref=ref, shows=shows))

    async def _transmit(self, part: int, content: Page | Path, message: _Message) -> str | None:
        quotes = self._quoting == "all" or (self._quoting == "first" and part == 0)
        to, key = self.to if quotes else replace(self.to, reply_to=""), self._key(message.since)
        if isinstance(content, Path):
            if not isinstance(self.adapter, Uploads):
                raise Refused("this platform takes no files")
            if not content.is_file() or content.stat().st_size > self.adapter.limits.upload_bytes:
                raise Refused(f"it is gone, or over {self.adapter.limits.upload_bytes // 10**6} MB")
            return await self.adapter.upload(to, content, key=key)
        if message.streaming and isinstance(self.adapter, Streams):
            return await self.adapter.start_stream(self.to, content.body, key=key)
        return await self.adapter.send(to, self._marked(content, message), key=key)

    async def _edit(self, part: int, page: Page, call: Call) -> None:
        message, adapter = self._messages[part], self.adapter
        ref = message.ref or ""
        message.shows = None
        try:
            if call is Call.STREAM_GROW and isinstance(adapter, Streams):
                await adapter.grow_stream(self.to, ref, page.body, key=self._key(message.since))
            elif call is Call.STREAM_END and isinstance(adapter, Streams):
                await adapter.end_stream(self.to, ref, page)
                await self._keep(part, message := replace(message, streaming=False))
            elif isinstance(adapter, Edits):
                await adapter.edit(self.to, ref, self._marked(page, message))
        except Gone:
            await self._keep(part, None)
        else:
            message.shows = page

    async def _delete(self, part: int) -> None:
        message = self._messages[part]
        if (ref := message.ref or await self._recall(message)) and isinstance(self.adapter, Edits):
            await self.adapter.delete(self.to, ref)
        await self._keep(part, None)

    async def _recall(self, doubted: _Message) -> str | None:
        """The message that a doubtful send left: empty if there is none, and None if that cannot be known."""
        if isinstance(self.adapter, Recalls):
            with contextlib.suppress(Refused):
                return await self.adapter.recall(self.to, self._key(doubted.since), doubted.since) or ""
        return None

    def _key(self, which: float) -> str:
        """A message's key comes from its time, so that one sent in a deleted one's place is not dropped as a repeat."""
        return hashlib.sha256(f"{self._db.path}:{self.name}:{which}".encode()).hexdigest()[:24]

    def _marked(self, page: Page, message: _Message) -> Page:
        return replace(page, body=self._notice + page.body) if message.sends > 1 else page

    async def _keep(self, part: int, message: _Message | None) -> None:
        if message is None:
            self._messages.pop(part, None)
            await self._db.run("DELETE FROM shown WHERE slot = ? AND part = ?", self.name, part)
        else:
            self._messages[part] = message
            state = (message.ref, message.sends, message.streaming, message.since)
            query = "REPLACE INTO shown VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            await self._db.run(query, self.name, part, self.to.platform, self.to.chat, *state)


class Unconfirmed(PlatformError):
    """Sending once more could only add another copy."""
