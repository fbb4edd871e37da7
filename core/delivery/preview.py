"""Shows an unfinished post and keeps it up to date, using only the rate limit capacity that answers do not need."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace

from core.delivery.layout import MAX_TEXT_PARTS
from core.delivery.message_group import LONG_TEXT, MessageChange, MessageGroup, Parts
from core.delivery.outbox import OutboxMessage
from core.delivery.rate_limiter import RateLimiter
from core.platforms.adapter import CallKind, OutgoingMessage, PlatformError, Rejected, StreamsMessages
from core.platforms.styled import StyledText
from core.platforms.types import Post
from core.settings.streaming import StreamingSection
from core.storage.tasks import Tasks

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_RENDER_PAUSE_FACTOR = 10  # each update renders the whole text again, so a very long answer is updated less often
_MIN_INTERVAL_SECONDS = 0.05


class Preview:
    """The live view of one slot.

    `get_post` returns the current content, and updates wait while `may_send` returns False. An answer (`is_answer`),
    unlike a progress panel, only grows, so it gets a cursor and can use the platform's native streaming.
    `earlier_call` is the `call_in_progress` of the slot's previous preview, which shares the `group`.
    """

    def __init__(
        self,
        group: MessageGroup,
        limiter: RateLimiter,
        tasks: Tasks,
        settings: StreamingSection,
        *,
        get_post: Callable[[], Post],
        render: Callable[[Post], OutboxMessage],
        may_send: Callable[[], bool],
        is_answer: bool,
        earlier_call: asyncio.Task[None] | None,
    ) -> None:
        self.group, self.is_answer = group, is_answer
        self._earlier_call = earlier_call
        self._rate_limiter, self._tasks, self._settings = limiter, tasks, settings
        self._get_post, self._render, self._may_send = get_post, render, may_send
        self._streams_natively = is_answer and settings.transport != "edit" and self._can_stream()
        self._reservations = contextlib.ExitStack()
        if self._streams_natively:
            self._reservations.enter_context(
                limiter.reserve(group.to, CallKind.STREAM_END, already_reserved=CallKind.EDIT)
            )
        self._stale = self._closed = self._calling = False
        self._new_characters = 0  # added since the last update
        self._length = 0
        self._next_update_at = 0.0
        self._task: asyncio.Task[None] | None = None

    @property
    def call_in_progress(self) -> asyncio.Task[None] | None:
        """The task that is calling the platform for this slot, if any."""
        if self._earlier_call and not self._earlier_call.done():
            return self._earlier_call
        return self._task if self._calling else None

    def mark_changed(self, characters: int = 0) -> None:
        """Schedule an update. This is cheap enough to call for every token: nothing is rendered until one is due."""
        self._stale = True
        self._new_characters += characters
        self._length += characters
        if not self._closed and (self._task is None or self._task.done()):
            self._task = self._tasks.start(self._update_until_current())

    def close(self) -> None:
        """Stop updating. A platform call in progress is left to finish, so that its message is still recorded."""
        self._closed = True
        self._reservations.close()
        if self._task and not self._calling:
            self._task.cancel()
            self._task = None  # break the reference cycle through its traceback, which would keep the text alive

    async def close_and_wait(self) -> None:
        """Stop updating, and wait for a platform call in progress."""
        self.close()
        await self._wait_for_call()

    async def _wait_for_call(self) -> None:
        if task := self.call_in_progress:
            await asyncio.wait([task])

    async def _update_until_current(self) -> None:
        loop, interval = asyncio.get_running_loop(), self._settings.edit_interval
        await self._wait_for_call()
        await self.group.load()
        if self._length > LONG_TEXT and not self._next_update_at:
            await asyncio.sleep(_POLL_SECONDS)  # so much at once is probably the whole answer, which needs no preview
        # Stop after an unconfirmed send: a preview is not worth the risk of a duplicate message.
        while self._stale and not self._closed and not self.group.has_unconfirmed_send:
            if (wait := self._next_update_at - loop.time()) > 0:
                await asyncio.sleep(wait)
            if self._next_update_at and 0 < self._new_characters < self._settings.buffer_threshold:
                await asyncio.sleep(self._next_update_at + interval - loop.time())
            await self._wait_for_capacity(self._likely_call())
            self._stale, self._new_characters = False, 0
            began = loop.time()
            post = self._get_post()
            parts = await asyncio.to_thread(self._layout, post) if self._length > LONG_TEXT else self._layout(post)
            render_pause = _RENDER_PAUSE_FACTOR * (loop.time() - began)
            change = self.group.next_change(parts, stream=self._streams_natively) if parts else None
            if change is None:
                if self._length > LONG_TEXT:  # the preview may be full, and must not be laid out again for every token
                    self._next_update_at = loop.time() + max(interval, _MIN_INTERVAL_SECONDS, render_pause)
                continue
            if self._rate_limiter.has_capacity(self.group.to, change.call, first_preview=self.group.is_empty):
                await self._apply(change)
            if self.group.next_change(parts, stream=self._streams_natively):
                self._stale = True
            fair_interval = self._rate_limiter.fair_interval(self.group.to, change.call)
            self._next_update_at = loop.time() + max(interval, _MIN_INTERVAL_SECONDS, render_pause, fair_interval)

    def _can_stream(self) -> bool:
        """Return whether to use native streaming.

        There must be capacity to end the stream too, or the final answer would have to wait because of its preview.
        """
        adapter, to = self.group.adapter, self.group.to
        if not (isinstance(adapter, StreamsMessages) and adapter.can_stream(to)):
            return False
        if adapter.limits.streams_are_drafts:
            return True
        return all(self._rate_limiter.has_capacity(to, call) for call in (CallKind.STREAM_START, CallKind.STREAM_END))

    def _likely_call(self) -> CallKind:
        if self._streams_natively:
            return CallKind.STREAM_START if self.group.is_empty else CallKind.STREAM_GROW
        return CallKind.SEND if self.group.is_empty else CallKind.EDIT

    def _layout(self, post: Post) -> Parts:
        message = self._render(post)
        if self.group.adapter.limits.append_only:
            bodies = self.group.split(message.parse())
        else:
            bodies = self.group.split(message.parse_beginning()[0], MAX_TEXT_PARTS)
        parts = self.group.text_parts(bodies, message.keys)
        parts |= {
            part: replace(content, unfinished=True)
            for part, content in parts.items()
            if isinstance(content, OutgoingMessage)
        }
        last_part = len(parts) - 1
        last = parts.get(last_part)
        if self.is_answer and not self._streams_natively and isinstance(last, OutgoingMessage):
            with_cursor = last.body + StyledText(self._settings.cursor)
            if self.group.adapter.fits(with_cursor):
                parts[last_part] = replace(last, body=with_cursor)
        return parts

    async def _apply(self, change: MessageChange) -> None:
        self._calling = True
        try:
            async with self._rate_limiter.permit(self.group.to, change.call) as on_sent:
                await self.group.apply(change, on_sent)
        except PlatformError as error:
            log.info("A preview on %s was not shown: %s", self.group.to.platform, error)
            if isinstance(error, Rejected) and self._streams_natively:
                self._streams_natively = False
            elif isinstance(error, Rejected):
                self._closed = True
        finally:
            self._calling = False

    async def _wait_for_capacity(self, call: CallKind) -> None:
        to, is_first = self.group.to, self.group.is_empty

        def is_ready() -> bool:
            return self._may_send() and self._rate_limiter.has_capacity(to, call, first_preview=is_first)

        with self._rate_limiter.reserve(to, call, first_preview=True) if is_first else contextlib.nullcontext():
            while not is_ready():  # noqa: ASYNC110
                await asyncio.sleep(min(self._settings.edit_interval, _POLL_SECONDS) or _POLL_SECONDS)
