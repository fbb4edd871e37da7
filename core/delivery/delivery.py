"""Delivers one outbox row, a platform call at a time, and decides what each error leads to."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from core.base.faults import is_host_fault
from core.base.retry import Backoff
from core.base.text import Phrase, plain_text
from core.delivery import undelivered
from core.delivery.layout import Form, Layout
from core.delivery.message_group import LONG_TEXT, MessageChange, MessageGroup, Parts, has_shown_in
from core.delivery.outbox import Outbox, OutboxMessage
from core.delivery.rate_limiter import RateLimiter
from core.delivery.undelivered import Failure
from core.platforms.adapter import (
    CallKind,
    MaybeSent,
    NoAccess,
    NotSent,
    PlatformError,
    RateLimited,
    Rejected,
    SendsTyping,
    UploadsFiles,
)
from core.platforms.types import Post
from core.services import Services
from core.storage.tasks import retry_storage

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 30
GIVE_UP_SECONDS = 24 * 3600  # from a post's first error
PASS_AFTER_SECONDS = 20  # how long a failing post holds back the same person's later posts
EDIT_RETRY_SECONDS = 10  # how long an edit may fail before a new message replaces it
# The wait before each further copy of a message that may have arrived. There are no more copies than this allows.
REPEAT_DELAYS = (0.25, 2, 15, 60, 900, 20 * 3600)
RENDER_TIMEOUT_SECONDS = 30
MAX_CRASHES = 2  # during one row's rendering


class OutboxRow(NamedTuple):
    """One row of the outbox, as the sender read it."""

    id: int
    slot: str
    message: OutboxMessage
    failing_since: float | None
    crashes: int


class Delivery:
    """One post on its way to a chat. Call `step` whenever it is due, until it `is_done`.

    `crash_lock` is given for a row that an earlier process left behind, and may have died of. Such rows are rendered
    one at a time, so that a crash is counted against the right one.
    """

    def __init__(
        self,
        services: Services,
        row: OutboxRow,
        limiter: RateLimiter,
        open_group: Callable[[], Awaitable[MessageGroup]],
        crash_lock: asyncio.Lock | None,
    ) -> None:
        self.id, self.slot, self.message, self.to = row.id, row.slot, row.message, row.message.to
        self.lane = "" if self.to.direct else self.to.person or self.to.asker  # whose turn its calls use
        self.due_at = 0.0  # on the event loop's clock
        self.may_be_passed = self.is_replaced = self.is_stopped = self.is_done = False
        self.failure: Failure | None = None
        self._services, self._limiter, self._open_group, self._crash_lock = services, limiter, open_group, crash_lock
        self._crashes, self._failing_since = row.crashes, row.failing_since
        localizer = services.get(Outbox).localizer(self.to.platform)
        self._layout = Layout(row.id, row.message, localizer, services.home)
        self._backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
        self._group: MessageGroup | None = None
        self._parts: Parts | None = None
        self._call_failing_since: float | None = None
        self._problem = ""
        self._refused_files: set[Path] = set()

    @property
    def is_slow(self) -> bool:
        """Whether it is waiting to be retried, or has several messages still to show."""
        if self._group is None or self._parts is None:
            return len(self.message.body.text) > LONG_TEXT
        unshown = len(self._parts) - len(self._group.finished_parts(self._parts))
        return self._layout.has_more or unshown > 1 or (unshown == 1 and self._call_failing_since is not None)

    def stop(self) -> None:
        """Show no more of the post. What is already shown in full stays, and the rest of its preview is deleted."""
        self.is_stopped, self.due_at = True, 0.0

    def repeated_files(self) -> list[Path]:
        """Return the files that may have arrived more than once. Unlike text, they cannot carry the repeat notice."""
        return self._group.repeated_files(self._parts or {}) if self._group else []

    def close(self) -> None:
        self._layout.delete_text_file()

    async def step(self) -> None:
        """Make at most one call that changes the chat. Afterwards it is done, or `due_at` says when to go on."""
        if self.is_replaced:
            self.is_done = True
            return
        try:
            await self._advance()
        except Exception as error:
            cause = self._services.secrets.mask(str(error)) or type(error).__name__
            if is_host_fault(error):
                log.warning("A message to %s has to wait for this machine: %s", self.to.platform, cause)
                self._wait(self._backoff.next_delay())
            else:
                log.exception("A message to %s %s failed", self.to.platform, self.to.chat)
                self._give_up(Failure(cause))

    async def _advance(self) -> None:
        group = self._group = self._group or await self._open_group()
        if self.is_stopped:
            self._parts = group.finished_parts(self._parts or {})
        elif self._parts is None or (self._layout.has_more and not self._next_change(group, self._parts)):
            self._parts = await self._lay_out(group)
        parts = self._parts
        if change := self._next_change(group, parts):
            try:
                await self._apply(group, change)
            except PlatformError as error:
                await self._on_error(group, change, error)
                return
        self.is_done = self.is_done or not (self._has_more_to_lay_out or group.next_change(parts))

    @property
    def _has_more_to_lay_out(self) -> bool:
        return self._layout.has_more and not self.is_stopped

    def _next_change(self, group: MessageGroup, parts: Parts) -> MessageChange | None:
        """Return the next call. No message is deleted until the whole text has been laid out, which may need it."""
        change = group.next_change(parts)
        return None if change and change.call is CallKind.DELETE and self._has_more_to_lay_out else change

    async def _apply(self, group: MessageGroup, change: MessageChange) -> None:
        if change.call in (CallKind.SEND, CallKind.UPLOAD) and not await self._may_send(group, change):
            return
        async with self._limiter.permit(self.to, change.call) as on_sent:
            if change.content is None or not self.is_stopped:  # it may have been stopped during the wait
                await group.apply(change, on_sent)
        self._backoff.reset()
        self._call_failing_since, self.may_be_passed = None, False

    async def _may_send(self, group: MessageGroup, change: MessageChange) -> bool:
        """Return whether to send a part now. If an earlier send may have arrived, another could leave a copy.

        Copies are few and far apart. So that an outage does not use them up, each waits until a harmless call works.
        """
        if await group.find_unconfirmed(change):
            return False
        if (repeat := group.possible_copies(change.part)) is None:
            return True
        copies, age = repeat
        if copies > len(REPEAT_DELAYS):
            self._give_up(Failure("the platform never confirmed it, and it may have arrived"))
            return False
        if 0 <= age < REPEAT_DELAYS[copies - 1]:
            wait = REPEAT_DELAYS[copies - 1] - age
            self._wait(wait)
            self.may_be_passed = self.may_be_passed or wait > PASS_AFTER_SECONDS
            return False
        if isinstance(group.adapter, SendsTyping):
            with contextlib.suppress(Rejected):  # a refusal also shows that the platform is up
                async with self._limiter.permit(self.to, CallKind.TYPING):
                    await group.adapter.send_typing(self.to)
        return True

    async def _on_error(self, group: MessageGroup, change: MessageChange, error: PlatformError) -> None:
        cause = self._services.secrets.mask(str(error))
        if isinstance(error, RateLimited):
            log.warning("%s %s", self.to.platform, cause)
            self._wait(error.seconds)
        elif is_host_fault(error):
            raise error
        elif isinstance(error, (NotSent, MaybeSent)):
            await self._retry_later(group, change, Failure(cause))
            if isinstance(error, MaybeSent) and self._seconds_failing() > PASS_AFTER_SECONDS:
                self.may_be_passed = True  # the platform may fail on this message alone
        elif change.call is CallKind.DELETE:
            self.is_done = True  # deletions come last, so all the new content has been shown
        elif not isinstance(error, NoAccess):
            await self._on_refusal(group, change, cause)
        elif await self._had_access():
            await self._retry_later(group, change, Failure(cause, lost_access=True))
        else:
            self._give_up(Failure(cause, lost_access=True))

    async def _had_access(self) -> bool:
        """Return whether the bot has been in the chat. If not, the address is wrong and waiting will not help."""
        to = self.to
        return bool(to.reply_to or to.token or to.direct) or await self._services.db.read(partial(has_shown_in, at=to))

    async def _retry_later(self, group: MessageGroup, change: MessageChange, failure: Failure) -> None:
        """Wait out an error that may pass. After a day of errors, give up with `failure`."""
        now = time.time()
        self._call_failing_since = self._call_failing_since or now
        since = self._failing_since = self._failing_since or now
        if now - since >= GIVE_UP_SECONDS:
            if change.call is CallKind.DELETE:
                self.is_done = True
            else:
                self._give_up(failure)
            return
        self._wait(self._backoff.next_delay())
        if change.call is CallKind.DELETE:
            self.may_be_passed = True
        elif change.call in (CallKind.EDIT, CallKind.STREAM_END) and self._seconds_failing() >= EDIT_RETRY_SECONDS:
            await group.mark_for_resend()
            self.due_at = 0.0
        if failure.cause != self._problem and change.call is not CallKind.DELETE:
            log.warning("Sending to %s failed, and will be tried again: %s", self.to.platform, failure.cause)
            await self._services.db.write(lambda tx: undelivered.record_problem(tx, self.id, failure.cause, since))
            self._problem = failure.cause

    async def _on_refusal(self, group: MessageGroup, change: MessageChange, cause: str) -> None:
        """Try another form: plain text, then a new message in place of an edit, then a file."""
        layout = self._layout
        if isinstance(change.content, Path) and change.content != layout.text_file:
            await self._leave_out(change.content, cause)
        elif layout.form is Form.FILE and change.call in (CallKind.SEND, CallKind.UPLOAD):
            self._give_up(Failure(cause))
        elif change.call is CallKind.UPLOAD:
            layout.may_shorten = False
        elif layout.form is Form.STYLED:
            layout.form = Form.PLAIN
        elif change.call is not CallKind.SEND:
            await group.mark_for_resend()
        elif isinstance(group.adapter, UploadsFiles):
            layout.form = Form.FILE
        else:
            self._give_up(Failure(cause))
        layout.start_again()
        self._parts = None

    async def _leave_out(self, file: Path, cause: str) -> None:
        """Go on without a file that the platform refused, and say so in the chat."""
        notice = Phrase("{file} could not be sent: {cause}.", file=file.name, cause=cause)
        await self._services.get(Outbox).send(self.to, Post(notice))
        self._refused_files.add(file)
        self.failure = Failure(plain_text(notice), is_reported=True)

    async def _lay_out(self, group: MessageGroup) -> Parts:
        """Lay the post out. A text that cannot be rendered goes as a file, which needs no rendering."""
        if self._crashes >= MAX_CRASHES and self._layout.form is not Form.FILE:
            log.error("Outbox row %d stopped the gateway %d times, so it goes as a file", self.id, self._crashes)
            self._layout.form = Form.FILE
        try:
            parts = await self._render_counting_crashes(group)
        except Exception as error:
            if is_host_fault(error):
                raise
            log.exception("Outbox row %d could not be rendered, so it goes as a file", self.id)
            self._layout.form = Form.FILE
            parts = await self._render(group)
        if self._layout.form is Form.FILE:
            await group.cancel_recorded_send()
        # Only files are looked up, because hashing a text reads all of its marks.
        return {
            part: content
            for part, content in parts.items()
            if not (isinstance(content, Path) and content in self._refused_files)
        }

    async def _render_counting_crashes(self, group: MessageGroup) -> Parts:
        has_markup = self.message.markdown or self.message.body.marks
        if self._crash_lock is None or self._layout.form is Form.FILE or not has_markup:
            return await self._render(group)
        set_crashes = partial(self._services.db.run, "UPDATE outbox SET crashes = ?2 WHERE id = ?1", self.id)
        async with self._crash_lock:
            await set_crashes(self._crashes + 1)
            parts = await retry_storage(partial(self._render, group))
            await retry_storage(partial(set_crashes, self._crashes))
        return parts

    async def _render(self, group: MessageGroup) -> Parts:
        if len(self.message.body.text) <= LONG_TEXT:
            return self._layout.parts(group)
        async with asyncio.timeout(RENDER_TIMEOUT_SECONDS):
            return await asyncio.to_thread(self._layout.parts, group)

    def _seconds_failing(self) -> float:
        return time.time() - self._call_failing_since if self._call_failing_since else 0

    def _wait(self, seconds: float) -> None:
        self.due_at = asyncio.get_running_loop().time() + seconds

    def _give_up(self, failure: Failure) -> None:
        log.error("A message to %s %s was not delivered: %s", self.to.platform, self.to.chat, failure.cause)
        self.failure, self.is_done = failure, True
