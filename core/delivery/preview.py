"""Shows the newest state of something unfinished, using only the room that answers leave."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace

from core.delivery.message_group import LONG_TEXT, MessageChange, MessageGroup, Parts
from core.delivery.outbox import OutboxMessage
from core.delivery.rate_limiter import RateLimiter
from core.platforms.adapter import CallKind, OutgoingMessage, PlatformError, Rejected, StreamsMessages
from core.platforms.styled import StyledText
from core.platforms.types import Post
from core.settings.streaming import StreamingSection
from core.storage.tasks import Tasks

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_RENDER_PAUSE_FACTOR = 10  # each drawing reads the whole text again, so a very long answer is drawn less often


class Preview:
    def __init__(
        self,
        group: MessageGroup,
        limiter: RateLimiter,
        tasks: Tasks,
        settings: StreamingSection,
        *,
        draw: Callable[[], Post],
        wrap: Callable[[Post], OutboxMessage],
        may_go: Callable[[], bool],
        is_answer: bool,
    ) -> None:
        """An answer, unlike a panel, only grows: it gets the cursor, and the platform's own streaming."""
        self.group, self.is_answer = group, is_answer
        self._rate_limiter, self._tasks, self._settings = limiter, tasks, settings
        self._draw, self._wrap, self._may_go = draw, wrap, may_go
        self._native = is_answer and settings.transport != "edit" and self._can_stream()
        self._reservations = contextlib.ExitStack()
        if self._native:
            self._reservations.enter_context(
                limiter.reserve(group.to, CallKind.STREAM_END, already_reserved=CallKind.EDIT)
            )
        self._stale = self._closed = self._calling = False
        self._unseen = 0  # characters since the last drawing
        self._length = 0
        self._due = 0.0
        self._task: asyncio.Task[None] | None = None

    def mark_changed(self, characters: int = 0) -> None:
        """Cheap enough to call for every token: drawing waits until a call is due."""
        self._stale = True
        self._unseen += characters
        self._length += characters
        if not self._closed and (self._task is None or self._task.done()):
            self._task = self._tasks.start(self._update_until_current())

    def close(self) -> None:
        """Start no more calls. One in flight ends by itself, so that its message is not lost track of."""
        self._closed = True
        self._reservations.close()
        if self._task and not self._calling:
            self._task.cancel()
            self._task = None  # its traceback leads back here, and would keep the text until a collection

    async def close_and_wait(self) -> None:
        self.close()
        if self._task and self._calling:
            await asyncio.wait([self._task])

    async def _update_until_current(self) -> None:
        loop, gap = asyncio.get_running_loop(), self._settings.edit_interval
        await self.group.load()
        while self._stale and not self._closed and not self.group.has_unconfirmed_send:  # no preview is worth a repeat
            if (wait := self._due - loop.time()) > 0:
                await asyncio.sleep(wait)
            if self._due and 0 < self._unseen < self._settings.buffer_threshold:
                await asyncio.sleep(self._due + gap - loop.time())
            await self._wait_for_capacity(self._likely_call())
            self._stale, self._unseen = False, 0
            began, post = loop.time(), self._draw()
            parts = await asyncio.to_thread(self._parts, post) if self._length > LONG_TEXT else self._parts(post)
            rest = _RENDER_PAUSE_FACTOR * (loop.time() - began)
            if not parts or not (change := self.group.next_change(parts, stream=self._native)):
                continue
            if self._rate_limiter.has_capacity(self.group.to, change.call, first_preview=self.group.is_empty):
                await self._apply(change)
            self._stale |= self.group.next_change(parts, stream=self._native) is not None
            self._due = loop.time() + max(gap, 0.05, rest, self._rate_limiter.fair_interval(self.group.to, change.call))

    def _can_stream(self) -> bool:
        """Only if there is room to end the stream too, or the answer would wait for its own preview."""
        adapter, to = self.group.adapter, self.group.to
        if not (isinstance(adapter, StreamsMessages) and adapter.can_stream(to)):
            return False
        calls = () if self.group.adapter.limits.streams_are_drafts else (CallKind.STREAM_START, CallKind.STREAM_END)
        return all(self._rate_limiter.has_capacity(to, call) for call in calls)

    def _likely_call(self) -> CallKind:
        if self._native:
            return CallKind.STREAM_START if self.group.is_empty else CallKind.STREAM_GROW
        return CallKind.SEND if self.group.is_empty else CallKind.EDIT

    def _parts(self, post: Post) -> Parts:
        parts = self.group.layout(self._wrap(post))
        parts |= {
            part: replace(message, unfinished=True)
            for part, message in parts.items()
            if isinstance(message, OutgoingMessage)
        }
        if self.is_answer and not self._native and isinstance(last := parts.get(len(parts) - 1), OutgoingMessage):
            body = last.body + StyledText(self._settings.cursor)
            parts[len(parts) - 1] = replace(last, body=body) if self.group.adapter.fits(body) else last
        return parts

    async def _apply(self, change: MessageChange) -> None:
        self._calling = True
        try:
            async with self._rate_limiter.permit(self.group.to, change.call):
                await self.group.apply(change)
        except PlatformError as error:
            log.info("A preview on %s was not shown: %s", self.group.to.platform, error)
            if isinstance(error, Rejected) and self._native:
                self._native = False
            elif isinstance(error, Rejected):
                self._closed = True
        finally:
            self._calling = False

    async def _wait_for_capacity(self, call: CallKind) -> None:
        to, first = self.group.to, self.group.is_empty
        with self._rate_limiter.reserve(to, call, first_preview=True) if first else contextlib.nullcontext():
            while not (self._may_go() and self._rate_limiter.has_capacity(to, call, first_preview=first)):  # noqa: ASYNC110
                await asyncio.sleep(min(self._settings.edit_interval, _RETRY_SECONDS) or _RETRY_SECONDS)
