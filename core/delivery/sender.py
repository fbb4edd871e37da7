"""Delivers the outbox: in order within a conversation, and without one chat holding up another."""

import asyncio
import contextlib
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from core.base.retry import Backoff
from core.base.text import Phrase, plain_text
from core.delivery.call_log import CallLog
from core.delivery.message_group import LONG_TEXT, MessageGroup, record_first_send, repeated_files
from core.delivery.outbox import ANONYMOUS_PREFIX, Outbox, OutboxMessage
from core.delivery.preview import Preview
from core.delivery.rate_limiter import RateLimiter
from core.platforms.adapter import (
    CallKind,
    EditsMessages,
    MaybeSent,
    NotSent,
    PlatformError,
    RateLimited,
    Reaction,
    Rejected,
    SendsReactions,
    SendsTyping,
    can_deliver,
)
from core.platforms.types import Address, Post
from core.services import Services
from core.settings.streaming import StreamingSection
from core.storage import records
from core.storage.sqlite import StorageError, Tx
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
MAX_RETRY_SECONDS = 30
HANDOVER_SECONDS = 0.5  # at most, from a run's end until its answer is in a lane
TYPING_DELAY_SECONDS = 0.25  # an answer that starts sooner needs none

OnDelivered = Callable[[Tx, str, Address, str | None], None]  # takes the slot, the address and the failure, if any


@dataclass(frozen=True)
class _Delivery:
    id: int
    slot: str
    message: OutboxMessage
    send_recorded_at: float | None  # its first send is on record already


class Sender:
    _on_delivered: OnDelivered  # set by `serve`

    def __init__(self, services: Services) -> None:
        self._services = services
        self._rate_limiters = {
            name: RateLimiter(adapter.limits.rate_limits, CallLog(services.home.runtime / f"{name}.calls"))
            for name, adapter in services.adapters.items()
        }
        self._queues: dict[tuple[str, str, str], deque[_Delivery]] = {}
        self._previews: dict[str, Preview] = {}
        self._reacting: WeakValueDictionary[Address, asyncio.Task[None]] = WeakValueDictionary()
        self._tasks = Tasks()
        self._indicator_tasks = Tasks()  # typing and reactions, which a drain does not wait for
        self._last_queued_id = 0

    async def serve(self, on_delivered: OnDelivered) -> None:
        """Deliver until cancelled. `on_delivered` is called in the transaction that records each outcome."""
        self._on_delivered = on_delivered
        for limiter in self._rate_limiters.values():
            await limiter.restore_from_log()
        try:
            await self._services.get(Outbox).watcher.run(self._read_new_messages)
        finally:
            await self._tasks.cancel()
            await self._indicator_tasks.cancel()

    async def drain(self) -> None:
        await self._services.db.write(self._read_new_messages)
        await self._tasks.join()

    def rate_limited_counts(self) -> dict[str, int]:
        """How often each platform has asked us to wait."""
        return {name: limiter.rate_limited_count for name, limiter in self._rate_limiters.items()}

    def reserve_answer(self, to: Address) -> contextlib.AbstractContextManager[None]:
        """While inside, previews leave room for one answer to `to`."""
        limiter = self._rate_limiters.get(to.platform)
        return limiter.reserve(to, CallKind.SEND, CallKind.EDIT) if limiter else contextlib.nullcontext()

    def streaming_settings(self, platform: str) -> StreamingSection:
        settings, adapter = self._services.profile.settings.streaming, self._services.adapters.get(platform)
        return (
            settings.model_copy(update=adapter.limits.streaming) if adapter and adapter.limits.streaming else settings
        )

    def open_preview(
        self, to: Address, slot: str, draw: Callable[[], Post], *, is_answer: bool = False
    ) -> Preview | None:
        """Open a preview, which a post to the same slot must later replace or remove. None if `to` has none."""
        if not isinstance(self._services.adapters.get(to.platform), EditsMessages):
            return None
        if earlier := self._previews.get(slot):
            earlier.close()
        preview = self._previews[slot] = Preview(
            earlier.group if earlier else self._message_group(slot, to),
            self._rate_limiters[to.platform],
            self._tasks,
            self.streaming_settings(to.platform),
            draw=draw,
            wrap=partial(self._services.get(Outbox).render, to),
            may_go=lambda: _queue_key(to) not in self._queues,
            is_answer=is_answer,
        )
        return preview

    def start_typing(self, to: Address) -> Callable[[], object]:
        """Show that the bot is at work, until the result is called."""
        adapter = self._services.adapters.get(to.platform)
        if (
            not isinstance(adapter, SendsTyping)
            or not self._services.profile.settings.platform(to.platform).typing_indicator
        ):
            return lambda: None

        async def keep_typing() -> None:
            await asyncio.sleep(TYPING_DELAY_SECONDS)
            while True:
                if self._rate_limiters[to.platform].has_capacity(to, CallKind.TYPING):
                    await self._send_indicator(to, CallKind.TYPING, partial(adapter.typing, to))
                await asyncio.sleep(0.9 * self._services.adapters[to.platform].limits.typing_seconds)

        return self._indicator_tasks.start(keep_typing()).cancel

    def react(self, to: Address, reaction: Reaction) -> None:
        """Mark the message `to.reply_to`. Nothing depends on it, so a failure is only logged."""
        adapter = self._services.adapters.get(to.platform)
        if (
            isinstance(adapter, SendsReactions)
            and to.reply_to
            and self._services.profile.settings.platform(to.platform).reactions
        ):
            earlier = self._reacting.get(to)

            async def mark() -> None:
                if earlier:
                    await asyncio.wait([earlier])
                # Answers go first. The room must last, since an answer on its way to a lane holds none.
                has_room = partial(self._rate_limiters[to.platform].has_capacity, to, CallKind.REACT)
                had_room = reaction is Reaction.SEEN
                while not (has_room() and had_room):
                    if self._reacting.get(to) is not asyncio.current_task():
                        return
                    had_room = has_room()
                    await asyncio.sleep(HANDOVER_SECONDS)
                await self._send_indicator(to, CallKind.REACT, partial(adapter.react, to, reaction))

            self._reacting[to] = self._indicator_tasks.start(mark())

    async def _send_indicator(self, to: Address, call: CallKind, make: Callable[[], Awaitable[None]]) -> None:
        try:
            async with self._rate_limiters[to.platform].permit(to, call):
                await make()
        except PlatformError as error:
            log.debug("%s on %s failed: %s", call.name, to.platform, error)

    def _read_new_messages(self, tx: Tx) -> None:
        query = "SELECT id, platform, slot, parcel FROM outbox WHERE id > ? AND failure IS NULL ORDER BY id"
        rows, found = tx.all(query, self._last_queued_id), list[_Delivery]()
        for number, platform, slot, stored in rows:
            adapter = self._services.adapters.get(platform)
            if adapter and can_deliver(adapter, (message := records.load(OutboxMessage, stored)).to):
                # A lone reply can leave at once, so it need not wait for a second commit.
                is_lone = (
                    len(rows) == 1 and slot.startswith(ANONYMOUS_PREFIX) and _queue_key(message.to) not in self._queues
                )
                found.append(
                    _Delivery(number, slot, message, record_first_send(tx, slot, message) if is_lone else None)
                )
        if rows:
            tx.after_commit(partial(self._enqueue, found, rows[-1]["id"]))

    def _enqueue(self, found: list[_Delivery], up_to: int) -> None:
        for delivery in found:
            if delivery.id > self._last_queued_id and self._services.get(Outbox).watcher.is_running:
                if (key := _queue_key(delivery.message.to)) not in self._queues:
                    self._queues[key] = deque()
                    self._tasks.start(self._deliver_queue(key))
                self._queues[key].append(delivery)
        self._last_queued_id = max(self._last_queued_id, up_to)

    async def _deliver_queue(self, key: tuple[str, str, str]) -> None:
        lane, served = self._queues[key], Counter[str]()
        try:
            while lane:
                lane.remove(delivery := _pick_next(lane, served))
                failure = None
                if all(later.slot != delivery.slot for later in lane):
                    failure = await self._deliver(delivery)
                await retry_storage(partial(self._services.db.write, partial(self._record_result, delivery, failure)))
        finally:
            del self._queues[key]

    def _record_result(self, delivery: _Delivery, failure: str | None, tx: Tx) -> None:
        if failure:
            tx.run("UPDATE outbox SET failure = ? WHERE id = ?", failure, delivery.id)
        else:
            tx.run("DELETE FROM outbox WHERE id = ?", delivery.id)
        for file in repeated_files(tx, delivery.slot, delivery.message):
            notice = Phrase("{file} may have been sent more than once.", file=file.name)
            self._services.get(Outbox).put(tx, delivery.message.to, Post(notice))
        self._on_delivered(tx, delivery.slot, delivery.message.to, failure)

    async def _deliver(self, delivery: _Delivery) -> str | None:
        """Try until it is shown, or return why it never will be."""
        to, message = delivery.message.to, delivery.message
        if preview := self._previews.pop(delivery.slot, None):
            await preview.close_and_wait()
        group = preview.group if preview else self._message_group(delivery.slot, to)
        try:
            if delivery.send_recorded_at:
                group.use_recorded_send(delivery.send_recorded_at)
                if not self._rate_limiters[to.platform].has_capacity(
                    to, CallKind.SEND
                ):  # it must not look sent while it waits
                    await retry_storage(group.cancel_recorded_send)
            await retry_storage(group.load)
            too_old = self.streaming_settings(to.platform).fresh_final_after_seconds
            if preview and preview.is_answer and 0 < too_old < group.age:
                await retry_storage(group.mark_for_resend)
            with contextlib.suppress(Rejected):
                return await self._show(group, message)
            # Perhaps it was the styles that were refused, or else the editing.
            message = replace(message, body=message.body.without_styles())
            if not group.is_empty:
                with contextlib.suppress(Rejected):
                    return await self._show(group, message)
                await retry_storage(group.mark_for_resend)
            return await self._show(group, message)
        except Exception as error:
            unforeseen = not isinstance(error, PlatformError)
            log.error("A message to %s %s failed: %s", to.platform, to.chat, error, exc_info=unforeseen)
            return self._services.secrets.mask(str(error)) or type(error).__name__

    async def _show(self, group: MessageGroup, message: OutboxMessage) -> str | None:
        """Returns why a file was left out, if one was."""
        parts = (
            await asyncio.to_thread(group.layout, message)
            if len(message.body.text) > LONG_TEXT
            else group.layout(message)
        )
        backoff, failure = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS), None
        while change := group.next_change(parts):
            try:
                async with self._rate_limiters[group.to.platform].permit(group.to, change.call):
                    await group.apply(change)
            except RateLimited as error:
                log.warning("%s %s", group.to.platform, error)
            except (NotSent, MaybeSent, StorageError) as error:
                log.warning("Sending to %s failed, and will be tried again: %s", group.to.platform, error)
                await backoff.sleep()
            except Rejected as error:
                if change.call is CallKind.DELETE:
                    return failure  # the new text is all there
                if not isinstance(change.content, Path):
                    raise
                del parts[change.part]
                notice = Phrase("{file} could not be sent: {cause}.", file=change.content.name, cause=str(error))
                await self._services.get(Outbox).send(group.to, Post(notice))
                failure = plain_text(notice)
        return failure

    def _message_group(self, name: str, to: Address) -> MessageGroup:
        notice = self._services.get(Outbox).localizer(to.platform).repeat_notice
        quoting = self._services.profile.settings.platform(to.platform).reply_to_mode
        return MessageGroup(name, to, self._services.adapters[to.platform], self._services.db, notice, quoting)


def _queue_key(to: Address) -> tuple[str, str, str]:
    return to.platform, to.chat, to.thread


def _pick_next(lane: deque[_Delivery], served: Counter[str]) -> _Delivery:
    """The people in a room take turns, so that one who floods it keeps nobody else waiting."""
    fairest = min(lane, key=lambda each: served[each.message.to.person])
    served[fairest.message.to.person] = max(served.values(), default=0) + 1
    return next(each for each in lane if each.slot == fairest.slot)
