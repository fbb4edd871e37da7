"""Shows the newest state of something unfinished, using only the room that answers leave."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace

from core.chat.adapter import Call, Page, PlatformError, Refused, Streams
from core.chat.vocabulary import Post
from core.delivery.outbox import Parcel
from core.delivery.pacer import Pacer
from core.delivery.slot import LONG_TEXT, Change, Parts, Slot
from core.delivery.styled import Styled
from core.settings.streaming import Streaming
from core.tasks import Tasks

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_REST_FACTOR = 10  # each drawing reads the whole text again, so a very long answer is drawn less often


class Preview:
    def __init__(
        self,
        slot: Slot,
        pacer: Pacer,
        tasks: Tasks,
        settings: Streaming,
        *,
        draw: Callable[[], Post],
        wrap: Callable[[Post], Parcel],
        may_go: Callable[[], bool],
        is_answer: bool,
    ) -> None:
        """An answer, unlike a panel, only grows: it gets the cursor, and the platform's own streaming."""
        self.slot, self.is_answer = slot, is_answer
        self._pacer, self._tasks, self._settings = pacer, tasks, settings
        self._draw, self._wrap, self._may_go = draw, wrap, may_go
        self._native = is_answer and settings.transport != "edit" and self._can_stream()
        self._holding = contextlib.ExitStack()
        if self._native:
            self._holding.enter_context(pacer.owing(slot.to, Call.STREAM_END, held=Call.EDIT))
        self._stale = self._closed = self._calling = False
        self._unseen = 0  # characters since the last drawing
        self._length = 0
        self._due = 0.0
        self._task: asyncio.Task[None] | None = None

    def changed(self, characters: int = 0) -> None:
        """Cheap enough to call for every token: drawing waits until a call is due."""
        self._stale = True
        self._unseen += characters
        self._length += characters
        if not self._closed and (self._task is None or self._task.done()):
            self._task = self._tasks.start(self._catch_up())

    def close(self) -> None:
        """Start no more calls. One in flight ends by itself, so that its message is not lost track of."""
        self._closed = True
        self._holding.close()
        if self._task and not self._calling:
            self._task.cancel()
            self._task = None  # its traceback leads back here, and would keep the text until a collection

    async def settled(self) -> None:
        self.close()
        if self._task and self._calling:
            await asyncio.wait([self._task])

    async def _catch_up(self) -> None:
        loop, gap = asyncio.get_running_loop(), self._settings.edit_interval
        await self.slot.load()
        while self._stale and not self._closed and not self.slot.is_in_doubt:  # no preview is worth a repeat
            if (wait := self._due - loop.time()) > 0:
                await asyncio.sleep(wait)
            if self._due and 0 < self._unseen < self._settings.buffer_threshold:
                await asyncio.sleep(self._due + gap - loop.time())
            await self._wait_for_room(self._likely_call())
            self._stale, self._unseen = False, 0
            began, post = loop.time(), self._draw()
            parts = await asyncio.to_thread(self._parts, post) if self._length > LONG_TEXT else self._parts(post)
            rest = _REST_FACTOR * (loop.time() - began)
            if not parts or not (change := self.slot.next_change(parts, stream=self._native)):
                continue
            if self._pacer.has_spare(self.slot.to, change.call, first_preview=self.slot.is_blank):
                await self._apply(change)
            self._stale |= self.slot.next_change(parts, stream=self._native) is not None
            self._due = loop.time() + max(gap, 0.05, rest, self._pacer.fair_gap(self.slot.to, change.call))

    def _can_stream(self) -> bool:
        """Only if there is room to end the stream too, or the answer would wait for its own preview."""
        adapter, to = self.slot.adapter, self.slot.to
        if not (isinstance(adapter, Streams) and adapter.can_stream(to)):
            return False
        calls = () if self.slot.adapter.limits.streams_are_drafts else (Call.STREAM_START, Call.STREAM_END)
        return all(self._pacer.has_spare(to, call) for call in calls)

    def _likely_call(self) -> Call:
        if self._native:
            return Call.STREAM_START if self.slot.is_blank else Call.STREAM_GROW
        return Call.SEND if self.slot.is_blank else Call.EDIT

    def _parts(self, post: Post) -> Parts:
        parts = self.slot.layout(self._wrap(post))
        parts |= {part: replace(page, unfinished=True) for part, page in parts.items() if isinstance(page, Page)}
        if self.is_answer and not self._native and isinstance(last := parts.get(len(parts) - 1), Page):
            body = last.body + Styled(self._settings.cursor)
            parts[len(parts) - 1] = replace(last, body=body) if self.slot.adapter.fits(body) else last
        return parts

    async def _apply(self, change: Change) -> None:
        self._calling = True
        try:
            async with self._pacer.turn(self.slot.to, change.call):
                await self.slot.apply(change)
        except PlatformError as error:
            log.info("A preview on %s was not shown: %s", self.slot.to.platform, error)
            if isinstance(error, Refused) and self._native:
                self._native = False
            elif isinstance(error, Refused):
                self._closed = True
        finally:
            self._calling = False

    async def _wait_for_room(self, call: Call) -> None:
        to, first = self.slot.to, self.slot.is_blank
        with self._pacer.owing(to, call, first_preview=True) if first else contextlib.nullcontext():
            while not (self._may_go() and self._pacer.has_spare(to, call, first_preview=first)):  # noqa: ASYNC110
                await asyncio.sleep(min(self._settings.edit_interval, _RETRY_SECONDS) or _RETRY_SECONDS)
