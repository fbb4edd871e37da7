"""Makes the messages of one slot show a parcel, one call at a time, with each send on record before it starts."""

from __future__ import annotations

import hashlib
import time
from dataclasses import dataclass, replace
from pathlib import Path

from core.chat.adapter import Adapter, Call, Edits, Gone, Page, PlatformError, Recalls, Refused, Unsure, Uploads
from core.chat.vocabulary import Address
from core.delivery.outbox import Parcel
from core.delivery.splitting import split
from core.delivery.styled import Styled
from core.storage.sqlite import Database

MOST_SENDS = 3  # of one message, while each ends in doubt
_FIRST_FILE = 1_000_000  # files are numbered apart from the text, whose parts come and go


@dataclass
class _Message:
    ref: str | None  # None: a send began, and nobody knows how it ended
    sends: int  # how many may have landed
    since: float
    shows: Page | None = None  # unknown after a restart


@dataclass(frozen=True)
class Change:
    call: Call
    part: int
    content: Page | Path | None = None


class Slot:
    def __init__(self, name: str, to: Address, adapter: Adapter, db: Database, repeat_notice: Styled) -> None:
        self.name, self.to = name, to
        self._adapter, self._db, self._repeat_notice = adapter, db, repeat_notice
        self._messages: dict[int, _Message] = {}
        self._loaded = False

    @property
    def is_blank(self) -> bool:
        return not self._messages

    async def load(self) -> None:
        if not self._loaded:
            rows = await self._db.all("SELECT part, ref, sends, at FROM shown WHERE slot = ?", self.name)
            self._messages = {part: _Message(ref, sends, at) for part, ref, sends, at in rows}
            self._loaded = True

    def layout(self, parcel: Parcel) -> dict[int, Page | Path]:
        """The parts that show `parcel`. Each has room for the notice, in case it must be sent twice."""
        longest = self._adapter.limits.characters
        bodies = split(parcel.body, lambda body: self._adapter.fits(self._repeat_notice + body), longest)
        pages = [Page(body, parcel.keys if body is bodies[-1] else ()) for body in bodies]
        return dict(enumerate(pages)) | dict(enumerate(map(Path, parcel.files), _FIRST_FILE))

    def next_change(self, parts: dict[int, Page | Path]) -> Change | None:
        can_edit = isinstance(self._adapter, Edits)
        for part, content in parts.items():
            message = self._messages.get(part)
            if message is None or message.ref is None:
                return Change(Call.SEND if isinstance(content, Page) else Call.UPLOAD, part, content)
            if isinstance(content, Page) and message.shows != content:
                return Change(Call.EDIT if can_edit else Call.SEND, part, content)
        return next((Change(Call.DELETE, part) for part in self._messages if part not in parts), None)

    async def apply(self, change: Change) -> None:
        if change.content is None:
            await self._delete(change.part)
        elif change.call is Call.EDIT and isinstance(change.content, Page):
            await self._edit(change.part, change.content)
        else:
            await self._send(change.part, change.content)

    async def _send(self, part: int, content: Page | Path) -> None:
        key = hashlib.sha256(f"{self._db.path}:{self.name}:{part}:{self.to}".encode()).hexdigest()[:24]
        earlier = self._messages.get(part)
        doubted = earlier if earlier and earlier.ref is None else None
        message = _Message(None, 1, time.time())
        if doubted and isinstance(self._adapter, Recalls) and isinstance(content, Page):
            if ref := await self._adapter.recall(self.to, key, doubted.since):
                return await self._keep(part, replace(doubted, ref=ref))
        elif doubted and time.time() - doubted.since < self._adapter.limits.drops_repeats_for:
            message = replace(doubted)
        elif doubted:
            message.sends = doubted.sends + 1
        if message.sends > MOST_SENDS:
            raise Refused("the platform never confirmed it, and it may have arrived")
        await self._keep(part, message)
        try:
            ref = await self._transmit(part, content, message, key)
        except Unsure:
            raise
        except PlatformError:
            await self._keep(part, earlier)
            raise
        # A send that was dropped as a repeat leaves the first one's text, so an edit must follow it.
        is_known = isinstance(content, Page) and (not doubted or message.since != doubted.since)
        await self._keep(part, replace(message, ref=ref, shows=content if is_known else None))  # type: ignore[arg-type]

    async def _transmit(self, part: int, content: Page | Path, message: _Message, key: str) -> str:
        to = self.to if part == 0 else replace(self.to, reply_to="")
        if isinstance(content, Page):
            return await self._adapter.send(to, self._marked(content, message), key=key)
        if not isinstance(self._adapter, Uploads):
            raise Refused("this platform takes no files")
        return await self._adapter.upload(to, content, key=key)

    async def _edit(self, part: int, page: Page) -> None:
        message = self._messages[part]
        assert isinstance(self._adapter, Edits) and message.ref is not None
        message.shows = None
        try:
            await self._adapter.edit(self.to, message.ref, self._marked(page, message))
        except Gone:
            await self._keep(part, None)
        else:
            message.shows = page

    async def _delete(self, part: int) -> None:
        if (ref := self._messages[part].ref) and isinstance(self._adapter, Edits):
            await self._adapter.delete(self.to, ref)
        await self._keep(part, None)

    def _marked(self, page: Page, message: _Message) -> Page:
        return replace(page, body=self._repeat_notice + page.body) if message.sends > 1 else page

    async def _keep(self, part: int, message: _Message | None) -> None:
        if message is None:
            del self._messages[part]
            await self._db.run("DELETE FROM shown WHERE slot = ? AND part = ?", self.name, part)
        else:
            self._messages[part] = message
            row = (self.name, part, self.to.platform, self.to.chat, message.ref, message.sends, message.since)
            await self._db.run("REPLACE INTO shown VALUES (?, ?, ?, ?, ?, ?, ?)", *row)
