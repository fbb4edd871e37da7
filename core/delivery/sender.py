"""Delivers the outbox: in order within a conversation, and without one chat delaying another."""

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
HANDOVER_SECONDS = 0.5  # the longest time from a run's end until its answer is in a delivery queue
TYPING_DELAY_SECONDS = 0.25  # an answer that starts sooner needs no typing indicator

OnDelivered = Callable[[Tx, str, Address, str | None], None]  # takes the slot, the address and the failure, if any


@dataclass(frozen=True)
class _Delivery:
    """One row of the outbox, queued in memory."""

    id: int
    slot: str
    message: OutboxMessage
    send_recorded_at: float | None  # set if `record_first_send` has recorded its first send


class Sender:
    """Makes every outgoing platform call: for outbox messages, previews, typing indicators and reactions.

    Each chat or thread that has messages to deliver gets its own queue and task.
    """

    _on_delivered: OnDelivered  # set by `serve`

    def __init__(self, services: Services) -> None:
        self._services = services
        self._rate_limiters = {
            name: RateLimiter(adapter.limits.rate_limits, CallLog(services.home.runtime / f"{name}.calls"))
            for name, adapter in services.adapters.items()
        }
        self._queues: dict[tuple[str, str, str], deque[_Delivery]] = {}
        self._previews: dict[str, Preview] = {}
        self._reaction_tasks: WeakValueDictionary[Address, asyncio.Task[None]] = WeakValueDictionary()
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
        """Wait until everything that is now in the outbox has been delivered or has failed."""
        await self._services.db.write(self._read_new_messages)
        await self._tasks.join()

    def rate_limited_counts(self) -> dict[str, int]:
        """Return how many times each platform has answered with a rate limit error."""
        return {name: limiter.rate_limited_count for name, limiter in self._rate_limiters.items()}

    def reserve_answer(self, to: Address) -> contextlib.AbstractContextManager[None]:
        """Reserve rate limit capacity for one answer to `to` during the block, so that previews do not use it up."""
        limiter = self._rate_limiters.get(to.platform)
        return limiter.reserve(to, CallKind.SEND, CallKind.EDIT) if limiter else contextlib.nullcontext()

    def streaming_settings(self, platform: str) -> StreamingSection:
        """Return the `streaming` settings with the platform's overrides applied."""
        settings = self._services.profile.settings.streaming
        adapter = self._services.adapters.get(platform)
        if adapter and adapter.limits.streaming:
            return settings.model_copy(update=adapter.limits.streaming)
        return settings

    def open_preview(
        self, to: Address, slot: str, get_post: Callable[[], Post], *, is_answer: bool = False
    ) -> Preview | None:
        """Open a preview, which a post to the same slot must later replace or remove.

        Return None if the platform cannot edit messages.
        """
        if not isinstance(self._services.adapters.get(to.platform), EditsMessages):
            return None
        if earlier := self._previews.get(slot):
            earlier.close()
        preview = self._previews[slot] = Preview(
            earlier.group if earlier else self._message_group(slot, to),
            self._rate_limiters[to.platform],
            self._tasks,
            self.streaming_settings(to.platform),
            get_post=get_post,
            render=partial(self._services.get(Outbox).render, to),
            may_send=lambda: _queue_key(to) not in self._queues,
            is_answer=is_answer,
        )
        return preview

    def start_typing(self, to: Address) -> Callable[[], object]:
        """Show the typing indicator, and return a function that stops it."""
        adapter = self._services.adapters.get(to.platform)
        if adapter is None or not isinstance(adapter, SendsTyping):
            return lambda: None
        if not self._services.profile.settings.platform(to.platform).typing_indicator:
            return lambda: None

        async def keep_typing() -> None:
            await asyncio.sleep(TYPING_DELAY_SECONDS)
            while True:
                if self._rate_limiters[to.platform].has_capacity(to, CallKind.TYPING):
                    await self._send_indicator(to, CallKind.TYPING, partial(adapter.send_typing, to))
                await asyncio.sleep(0.9 * self._services.adapters[to.platform].limits.typing_seconds)

        return self._indicator_tasks.start(keep_typing()).cancel

    def react(self, to: Address, reaction: Reaction) -> None:
        """React to the message `to.reply_to` in the background. Nothing depends on it, so a failure is only logged."""
        adapter = self._services.adapters.get(to.platform)
        if adapter is None or not isinstance(adapter, SendsReactions) or not to.reply_to:
            return
        if not self._services.profile.settings.platform(to.platform).reactions:
            return
        earlier = self._reaction_tasks.get(to)
        self._reaction_tasks[to] = self._indicator_tasks.start(self._send_reaction(adapter, to, reaction, earlier))

    async def _send_reaction(
        self, adapter: SendsReactions, to: Address, reaction: Reaction, earlier: asyncio.Task[None] | None
    ) -> None:
        """Send a reaction after the `earlier` one, once answers leave capacity for it."""
        if earlier:
            await asyncio.wait([earlier])
        # A final reaction needs capacity on two checks in a row: a finished answer reserves none until it is queued.
        has_capacity = partial(self._rate_limiters[to.platform].has_capacity, to, CallKind.REACT)
        had_capacity = reaction is Reaction.SEEN
        while not (has_capacity() and had_capacity):
            if self._reaction_tasks.get(to) is not asyncio.current_task():
                return  # a newer reaction replaces this one
            had_capacity = has_capacity()
            await asyncio.sleep(HANDOVER_SECONDS)
        await self._send_indicator(to, CallKind.REACT, partial(adapter.react, to, reaction))

    async def _send_indicator(self, to: Address, call: CallKind, make_call: Callable[[], Awaitable[None]]) -> None:
        try:
            async with self._rate_limiters[to.platform].permit(to, call):
                await make_call()
        except PlatformError as error:
            log.debug("%s on %s failed: %s", call.name, to.platform, error)

    def _read_new_messages(self, tx: Tx) -> None:
        """Read the new outbox rows that this process can deliver, and queue them after the commit."""
        query = "SELECT id, platform, slot, parcel FROM outbox WHERE id > ? AND failure IS NULL ORDER BY id"
        rows = tx.all(query, self._last_queued_id)
        deliveries = []
        for row_id, platform, slot, stored_json in rows:
            adapter = self._services.adapters.get(platform)
            if adapter is None:
                continue
            message = records.load(OutboxMessage, stored_json)
            if not can_deliver(adapter, message.to):
                continue
            # A single new reply to an idle chat is sent at once, so recording its send here saves a second commit.
            is_idle = _queue_key(message.to) not in self._queues
            is_immediate = len(rows) == 1 and slot.startswith(ANONYMOUS_PREFIX) and is_idle
            recorded_at = record_first_send(tx, slot, message) if is_immediate else None
            deliveries.append(_Delivery(row_id, slot, message, recorded_at))
        if rows:
            tx.after_commit(partial(self._enqueue, deliveries, rows[-1]["id"]))

    def _enqueue(self, deliveries: list[_Delivery], last_id: int) -> None:
        for delivery in deliveries:
            if delivery.id > self._last_queued_id and self._services.get(Outbox).watcher.is_running:
                key = _queue_key(delivery.message.to)
                if key not in self._queues:
                    self._queues[key] = deque()
                    self._tasks.start(self._deliver_queue(key))
                self._queues[key].append(delivery)
        self._last_queued_id = max(self._last_queued_id, last_id)

    async def _deliver_queue(self, key: tuple[str, str, str]) -> None:
        queue, last_served = self._queues[key], Counter[str]()
        try:
            while queue:
                delivery = _pick_next(queue, last_served)
                queue.remove(delivery)
                is_replaced = any(later.slot == delivery.slot for later in queue)
                failure = None if is_replaced else await self._deliver(delivery)
                await retry_storage(partial(self._services.db.write, partial(self._record_result, delivery, failure)))
        finally:
            del self._queues[key]

    def _record_result(self, delivery: _Delivery, failure: str | None, tx: Tx) -> None:
        """Delete a delivered row or mark a failed one, and report the result to `on_delivered`."""
        if failure:
            tx.run("UPDATE outbox SET failure = ? WHERE id = ?", failure, delivery.id)
        else:
            tx.run("DELETE FROM outbox WHERE id = ?", delivery.id)
        for file in repeated_files(tx, delivery.slot, delivery.message):
            notice = Phrase("{file} may have been sent more than once.", file=file.name)
            self._services.get(Outbox).put(tx, delivery.message.to, Post(notice))
        self._on_delivered(tx, delivery.slot, delivery.message.to, failure)

    async def _deliver(self, delivery: _Delivery) -> str | None:
        """Deliver one message, with retries. Return None once it is shown, or the reason why it never will be."""
        to, message = delivery.message.to, delivery.message
        if preview := self._previews.pop(delivery.slot, None):
            await preview.close_and_wait()
        group = preview.group if preview else self._message_group(delivery.slot, to)
        try:
            if delivery.send_recorded_at:
                group.use_recorded_send(delivery.send_recorded_at)
                if not self._rate_limiters[to.platform].has_capacity(to, CallKind.SEND):
                    # After a crash during the wait, the record would make the message look as if it had been sent.
                    await retry_storage(group.cancel_recorded_send)
            await retry_storage(group.load)
            max_preview_age = self.streaming_settings(to.platform).fresh_final_after_seconds
            if preview and preview.is_answer and 0 < max_preview_age < group.age:
                await retry_storage(group.mark_for_resend)
            with contextlib.suppress(Rejected):
                return await self._show(group, message)
            # The platform may have rejected the styles, or else the edit. Try plain text, and then a new message.
            message = replace(message, body=message.body.without_styles())
            if not group.is_empty:
                with contextlib.suppress(Rejected):
                    return await self._show(group, message)
                await retry_storage(group.mark_for_resend)
            return await self._show(group, message)
        except Exception as error:
            is_unexpected = not isinstance(error, PlatformError)
            log.error("A message to %s %s failed: %s", to.platform, to.chat, error, exc_info=is_unexpected)
            return self._services.secrets.mask(str(error)) or type(error).__name__

    async def _show(self, group: MessageGroup, message: OutboxMessage) -> str | None:
        """Make the calls that show `message`, retrying after temporary errors. Return why any file was left out."""
        if len(message.body.text) > LONG_TEXT:
            parts = await asyncio.to_thread(group.layout, message)
        else:
            parts = group.layout(message)
        backoff = Backoff(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS)
        failure = None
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
                    return failure  # deletions come last, so all the new content has been shown
                if not isinstance(change.content, Path):
                    raise
                del parts[change.part]
                notice = Phrase("{file} could not be sent: {cause}.", file=change.content.name, cause=str(error))
                await self._services.get(Outbox).send(group.to, Post(notice))
                failure = plain_text(notice)
        return failure

    def _message_group(self, slot: str, to: Address) -> MessageGroup:
        repeat_notice = self._services.get(Outbox).localizer(to.platform).repeat_notice
        reply_to_mode = self._services.profile.settings.platform(to.platform).reply_to_mode
        return MessageGroup(
            slot, to, self._services.adapters[to.platform], self._services.db, repeat_notice, reply_to_mode
        )


def _queue_key(to: Address) -> tuple[str, str, str]:
    return to.platform, to.chat, to.thread


def _pick_next(queue: deque[_Delivery], last_served: Counter[str]) -> _Delivery:
    """Choose the next delivery of a chat.

    The person who was served least recently goes first, so that one who floods a group delays nobody else. Deliveries
    to one slot stay in order.
    """
    fairest = min(queue, key=lambda delivery: last_served[delivery.message.to.person])
    last_served[fairest.message.to.person] = max(last_served.values(), default=0) + 1
    return next(delivery for delivery in queue if delivery.slot == fairest.slot)
