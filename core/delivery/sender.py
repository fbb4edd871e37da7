"""Delivers the outbox: in order within a conversation, and without one chat delaying another."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from core.base.retry import Backoff
from core.base.text import Phrase
from core.delivery import readers, undelivered
from core.delivery.call_log import CallLog
from core.delivery.chat_queue import ChatQueue
from core.delivery.delivery import Delivery, OutboxRow
from core.delivery.message_group import LONG_TEXT, MessageGroup, record_first_send
from core.delivery.outbox import ANONYMOUS_PREFIX, Outbox, OutboxMessage, first_ref
from core.delivery.preview import Preview
from core.delivery.rate_limiter import RateLimiter
from core.delivery.undelivered import Failure
from core.history import kept
from core.platforms.adapter import (
    AddsReactions,
    CallKind,
    ClearsTyping,
    EditsMessages,
    Emoji,
    PlatformError,
    RateLimited,
    Reaction,
    SendsReactions,
    SendsTyping,
    can_deliver,
)
from core.platforms.types import Address, Post
from core.services import Services
from core.settings.streaming import StreamingSection
from core.storage import records
from core.storage.sqlite import Row, Tx
from core.storage.tasks import Tasks, retry_storage, wait_for_event

log = logging.getLogger(__name__)

HANDOVER_SECONDS = 0.5  # the longest time from a run's end until its answer is in a delivery queue
MAX_REACTION_POLL_SECONDS = 30  # in a flood, hundreds of reactions wait for minutes
TYPING_DELAY_SECONDS = 0.25  # an answer that starts sooner needs no typing indicator

# Takes the row's id, its slot, its address and the failure, if any.
OnDelivered = Callable[[Tx, int, str, Address, Failure | None], None]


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
        self._queues: dict[tuple[str, str, str], ChatQueue] = {}
        self._previews: dict[str, Preview] = {}
        self._reaction_tasks: WeakValueDictionary[Address, asyncio.Task[None]] = WeakValueDictionary()
        self._tasks = Tasks()
        self._indicator_tasks = Tasks()  # typing and reactions, which a drain does not wait for
        self._last_queued_id = 0
        self._started_at = time.time()
        self._crash_lock = asyncio.Lock()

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

    async def stop(self, at: Address, slot_prefixes: tuple[str, ...]) -> bool:
        """Drop the rest of what is slowly being sent to the person who asks at this address. Return whether any was.

        Only slots with these prefixes are affected. Outside a thread, it reaches the chat's threads too.
        """
        stopped: list[Delivery] = []
        for (platform, chat, thread), queue in self._queues.items():
            if (platform, chat) != (at.platform, at.chat) or at.thread not in ("", thread):
                continue
            theirs = [
                delivery
                for delivery in queue.deliveries
                if delivery.to.asker == at.asker and delivery.slot.startswith(slot_prefixes)
            ]
            if any(delivery.is_slow for delivery in theirs):
                stopped += theirs
                for delivery in theirs:
                    delivery.stop()
                queue.wake()

        def delete_rows(tx: Tx) -> None:
            for delivery in stopped:
                undelivered.delete(tx, delivery.id)

        if stopped:
            await self._services.db.write(delete_rows)
        return bool(stopped)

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
            may_send=partial(self._preview_may_send, to, slot),
            is_answer=is_answer,
            earlier_call=earlier.call_in_progress if earlier else None,
        )
        return preview

    def start_typing(self, to: Address) -> Callable[[], object]:
        """Show the typing indicator, and return a function that stops it."""
        adapter = self._services.adapters.get(to.platform)
        if adapter is None or not isinstance(adapter, SendsTyping):
            return lambda: None
        if not self._services.profile.settings.platform(to.platform).typing_indicator:
            return lambda: None

        task: asyncio.Task[None] | None = None
        stopped = asyncio.Event()

        def start() -> None:
            nonlocal task
            task = self._indicator_tasks.start(self._keep_typing(adapter, to, stopped))

        def stop() -> None:
            timer.cancel()
            stopped.set()
            # A cancelled call may still arrive, so where another call clears the indicator, the first must finish.
            if task and not isinstance(adapter, ClearsTyping):
                task.cancel()

        timer = asyncio.get_running_loop().call_later(TYPING_DELAY_SECONDS, start)
        return stop

    async def _keep_typing(self, adapter: SendsTyping, to: Address, stopped: asyncio.Event) -> None:
        while not stopped.is_set():
            if self._rate_limiters[to.platform].has_capacity(to, CallKind.TYPING):
                await self._send_indicator(to, CallKind.TYPING, partial(adapter.send_typing, to))
            await wait_for_event(stopped, 0.9 * self._services.adapters[to.platform].limits.typing_seconds)
        if isinstance(adapter, ClearsTyping):
            await self._send_indicator(to, CallKind.TYPING, partial(adapter.clear_typing, to))

    async def add_reaction(self, to: Address, emoji: Emoji) -> None:
        """Answer the message `to.reply_to` with an emoji. Raises `PlatformError`."""
        adapter = self._services.adapters[to.platform]
        assert isinstance(adapter, AddsReactions)
        if earlier := self._reaction_tasks.get(to):
            await asyncio.wait([earlier])
        async with self._rate_limiters[to.platform].permit(to, CallKind.REACT):
            await adapter.add_reaction(to, emoji)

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
        backoff = Backoff(HANDOVER_SECONDS, MAX_REACTION_POLL_SECONDS, jitter=True)
        while not (has_capacity() and had_capacity):
            if self._reaction_tasks.get(to) is not asyncio.current_task():
                return  # a newer reaction replaces this one
            had_capacity = has_capacity()
            await asyncio.sleep(HANDOVER_SECONDS if had_capacity else backoff.next_delay())
        send = partial(self._send_indicator, to, CallKind.REACT, partial(adapter.react, to, reaction))
        if isinstance(await send(), RateLimited) and reaction is not Reaction.SEEN:
            await send()  # after the limiter's pause, or the message would stay marked as seen

    async def _send_indicator(
        self, to: Address, call: CallKind, make_call: Callable[[], Awaitable[None]]
    ) -> PlatformError | None:
        """Make a call that nothing depends on, and return its error, if any."""
        try:
            async with self._rate_limiters[to.platform].permit(to, call):
                await make_call()
        except PlatformError as error:
            log.debug("%s on %s failed: %s", call.name, to.platform, error)
            return error
        return None

    def _read_new_messages(self, tx: Tx) -> None:
        """Read the new outbox rows that this process can deliver, and queue them after the commit."""
        rows = tx.all("SELECT * FROM outbox WHERE id > ? AND failure IS NULL ORDER BY id", self._last_queued_id)
        deliveries = []
        for row in rows:
            adapter = self._services.adapters.get(row["platform"])
            if adapter and (message := self._load_message(tx, row)) and can_deliver(adapter, message.to):
                deliveries.append(self._new_delivery(tx, row, message, is_alone=len(rows) == 1))
        if rows:
            tx.after_commit(partial(self._enqueue, deliveries, rows[-1]["id"]))

    def _load_message(self, tx: Tx, row: Row) -> OutboxMessage | None:
        """Return a row's message. A row that cannot be read is set aside, or it would block every later one."""
        try:
            return records.load(OutboxMessage, row["parcel"])
        except ValueError:
            log.error("Outbox row %d cannot be read", row["id"])  # the error's text would quote the message
            failure = Failure("its stored form is damaged")
            undelivered.record_failure(tx, row["id"], failure)
            self._on_delivered(tx, row["id"], row["slot"], Address(row["platform"], ""), failure)
            return None

    def _new_delivery(self, tx: Tx, row: Row, message: OutboxMessage, *, is_alone: bool) -> Delivery:
        slot, to, is_left_behind = row["slot"], message.to, row["at"] < self._started_at
        # A single short reply to an idle chat is sent at once, so recording its send here saves a second commit.
        is_new_reply = slot.startswith(ANONYMOUS_PREFIX) and len(message.body.text) <= LONG_TEXT and not is_left_behind
        is_immediate = is_alone and is_new_reply and _queue_key(to) not in self._queues
        recorded_at = record_first_send(tx, slot, message) if is_immediate else None
        return Delivery(
            self._services,
            OutboxRow(row["id"], slot, message, row["failing_since"], row["crashes"]),
            self._rate_limiters[to.platform],
            partial(self._open_group, slot, to, recorded_at),
            self._crash_lock if is_left_behind else None,
        )

    def _enqueue(self, deliveries: list[Delivery], last_id: int) -> None:
        for delivery in deliveries:
            if delivery.id > self._last_queued_id and self._services.get(Outbox).watcher.is_running:
                key = _queue_key(delivery.to)
                if key not in self._queues:
                    self._queues[key] = ChatQueue()
                    self._tasks.start(self._deliver_queue(key))
                self._queues[key].add(delivery)
        self._last_queued_id = max(self._last_queued_id, last_id)

    async def _deliver_queue(self, key: tuple[str, str, str]) -> None:
        queue = self._queues[key]
        try:
            while queue.deliveries:
                delivery = await queue.next()
                await delivery.step()
                if delivery.is_done:
                    queue.deliveries.remove(delivery)
                    delivery.close()
                    await retry_storage(partial(self._services.db.write, partial(self._record_result, delivery)))
                else:
                    queue.keep_order(delivery)
        finally:
            for unfinished in self._queues.pop(key).deliveries:
                unfinished.close()

    def _record_result(self, delivery: Delivery, tx: Tx) -> None:
        """Delete a delivered row or mark a failed one, and report the result to `on_delivered`."""
        failure = None if delivery.is_stopped else delivery.failure
        if failure:
            if time.time() < delivery.message.awaited_until:
                failure = replace(failure, is_reported=True)
            undelivered.record_failure(tx, delivery.id, failure)
        else:
            undelivered.record_delivery(tx, delivery.id, delivery.slot)
            self._keep_in_history(tx, delivery)
        for file in delivery.repeated_files():
            notice = Phrase("{file} may have been sent more than once.", file=file.name)
            self._services.get(Outbox).put(tx, delivery.to, Post(notice))
        self._on_delivered(tx, delivery.id, delivery.slot, delivery.to, failure)

    def _keep_in_history(self, tx: Tx, delivery: Delivery) -> None:
        to, message = delivery.to, delivery.message
        # A typed address does not say whether it is a private chat.
        if delivery.is_stopped or not kept.is_on(self._services, to) or readers.audience_at(tx, to).is_person:
            return
        text = "\n".join(filter(None, (message.body.text, *(f"[Sent {Path(file).name}]" for file in message.files))))
        kept.set_post(self._services, tx, to, delivery.slot, first_ref(tx, delivery.slot), text)

    async def _open_group(self, slot: str, to: Address, send_recorded_at: float | None) -> MessageGroup:
        """Return the messages that show a slot, and take them over from its preview if it has one."""
        if preview := self._previews.pop(slot, None):
            await preview.close_and_wait()
        group = preview.group if preview else self._message_group(slot, to)
        if send_recorded_at:
            group.use_recorded_send(send_recorded_at)
            if not self._rate_limiters[to.platform].has_capacity(to, CallKind.SEND):
                # After a crash during the wait, the record would make the message look as if it had been sent.
                await retry_storage(group.cancel_recorded_send)
        await retry_storage(group.load)
        max_preview_age = self.streaming_settings(to.platform).fresh_final_after_seconds
        if preview and preview.is_answer and 0 < max_preview_age < group.age:
            await retry_storage(group.mark_for_resend)
        return group

    def _preview_may_send(self, to: Address, slot: str) -> bool:
        queue = self._queues.get(_queue_key(to))
        return queue is None or (bool(queue.deliveries) and queue.lets_preview_pass(slot))

    def _message_group(self, slot: str, to: Address) -> MessageGroup:
        repeat_notice = self._services.get(Outbox).localizer(to.platform).repeat_notice
        reply_to_mode = self._services.profile.settings.platform(to.platform).reply_to_mode
        return MessageGroup(
            slot, to, self._services.adapters[to.platform], self._services.db, repeat_notice, reply_to_mode
        )


def _queue_key(to: Address) -> tuple[str, str, str]:
    return to.platform, to.chat, to.thread
