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

from core.chat.adapter import (
    Call,
    Edits,
    Offline,
    PlatformError,
    Reaction,
    Reacts,
    Refused,
    Throttled,
    Types,
    Unsure,
    serves,
)
from core.chat.vocabulary import Address, Post
from core.delivery.call_log import CallLog
from core.delivery.outbox import UNNAMED, Outbox, Parcel
from core.delivery.pacer import Pacer
from core.delivery.preview import Preview
from core.delivery.slot import LONG_TEXT, Slot, announce, repeated_files
from core.retry import Backoff
from core.services import Services
from core.settings.streaming import Streaming
from core.storage import records
from core.storage.sqlite import StorageFailure, Tx
from core.tasks import Tasks, persistently
from core.text import Phrase, plain

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 30
HANDOVER_SECONDS = 0.5  # at most, from a run's end until its answer is in a lane
TYPING_DELAY_SECONDS = 0.25  # an answer that starts sooner needs none

OnDelivered = Callable[[Tx, str, Address, str | None], None]  # takes the slot, the address and the failure, if any


@dataclass(frozen=True)
class _Delivery:
    id: int
    slot: str
    parcel: Parcel
    announced_at: float | None  # its first send is on record already


class Sender:
    _on_delivered: OnDelivered  # set by `serve`

    def __init__(self, services: Services) -> None:
        self._services = services
        self._pacers = {
            name: Pacer(adapter.limits.rates, CallLog(services.home.runtime / f"{name}.calls"))
            for name, adapter in services.adapters.items()
        }
        self._lanes: dict[tuple[str, str, str], deque[_Delivery]] = {}
        self._previews: dict[str, Preview] = {}
        self._reacting: WeakValueDictionary[Address, asyncio.Task[None]] = WeakValueDictionary()
        self._tasks = Tasks()
        self._signs = Tasks()  # typing and reactions, which a drain does not wait for
        self._taken_up_to = 0

    async def serve(self, on_delivered: OnDelivered) -> None:
        """Deliver until cancelled. `on_delivered` is called in the transaction that records each outcome."""
        self._on_delivered = on_delivered
        for pacer in self._pacers.values():
            await pacer.count_earlier_calls()
        try:
            await self._services.get(Outbox).lookout.keep(self._look)
        finally:
            await self._tasks.cancel()
            await self._signs.cancel()

    async def drain(self) -> None:
        await self._services.db.write(self._look)
        await self._tasks.finished()

    def throttles(self) -> dict[str, int]:
        """How often each platform has asked us to wait."""
        return {name: pacer.throttles for name, pacer in self._pacers.items()}

    def expecting(self, to: Address) -> contextlib.AbstractContextManager[None]:
        """While inside, previews leave room for one answer to `to`."""
        pacer = self._pacers.get(to.platform)
        return pacer.owing(to, Call.SEND, Call.EDIT) if pacer else contextlib.nullcontext()

    def streaming_on(self, platform: str) -> Streaming:
        settings, adapter = self._services.profile.settings.streaming, self._services.adapters.get(platform)
        return (
            settings.model_copy(update=adapter.limits.streaming) if adapter and adapter.limits.streaming else settings
        )

    def preview(self, to: Address, slot: str, draw: Callable[[], Post], *, is_answer: bool = False) -> Preview | None:
        """Open a preview, which a post to the same slot must later replace or remove. None if `to` has none."""
        if not isinstance(self._services.adapters.get(to.platform), Edits):
            return None
        if earlier := self._previews.get(slot):
            earlier.close()
        preview = self._previews[slot] = Preview(
            earlier.slot if earlier else self._slot(slot, to),
            self._pacers[to.platform],
            self._tasks,
            self.streaming_on(to.platform),
            draw=draw,
            wrap=partial(self._services.get(Outbox).wrap, to),
            may_go=lambda: _lane_of(to) not in self._lanes,
            is_answer=is_answer,
        )
        return preview

    def typing(self, to: Address) -> Callable[[], object]:
        """Show that the bot is at work, until the result is called."""
        adapter = self._services.adapters.get(to.platform)
        if not isinstance(adapter, Types) or not self._services.profile.settings.platform(to.platform).typing_indicator:
            return lambda: None

        async def keep_typing() -> None:
            await asyncio.sleep(TYPING_DELAY_SECONDS)
            while True:
                if self._pacers[to.platform].has_spare(to, Call.TYPING):
                    await self._sign(to, Call.TYPING, partial(adapter.typing, to))
                await asyncio.sleep(0.9 * self._services.adapters[to.platform].limits.typing_seconds)

        return self._signs.start(keep_typing()).cancel

    def react(self, to: Address, reaction: Reaction) -> None:
        """Mark the message `to.reply_to`. Nothing depends on it, so a failure is only logged."""
        adapter = self._services.adapters.get(to.platform)
        if (
            isinstance(adapter, Reacts)
            and to.reply_to
            and self._services.profile.settings.platform(to.platform).reactions
        ):
            earlier = self._reacting.get(to)

            async def mark() -> None:
                if earlier:
                    await asyncio.wait([earlier])
                # Answers go first. The room must last, since an answer on its way to a lane holds none.
                has_room = partial(self._pacers[to.platform].has_spare, to, Call.REACT)
                had_room = reaction is Reaction.SEEN
                while not (has_room() and had_room):
                    if self._reacting.get(to) is not asyncio.current_task():
                        return
                    had_room = has_room()
                    await asyncio.sleep(HANDOVER_SECONDS)
                await self._sign(to, Call.REACT, partial(adapter.react, to, reaction))

            self._reacting[to] = self._signs.start(mark())

    async def _sign(self, to: Address, call: Call, make: Callable[[], Awaitable[None]]) -> None:
        try:
            async with self._pacers[to.platform].turn(to, call):
                await make()
        except PlatformError as error:
            log.debug("%s on %s failed: %s", call.name, to.platform, error)

    def _look(self, tx: Tx) -> None:
        query = "SELECT id, platform, slot, parcel FROM outbox WHERE id > ? AND failure IS NULL ORDER BY id"
        rows, found = tx.all(query, self._taken_up_to), list[_Delivery]()
        for number, platform, slot, stored in rows:
            adapter = self._services.adapters.get(platform)
            if adapter and serves(adapter, (parcel := records.load(Parcel, stored)).to):
                # A lone reply can leave at once, so it need not wait for a second commit.
                is_lone = len(rows) == 1 and slot.startswith(UNNAMED) and _lane_of(parcel.to) not in self._lanes
                found.append(_Delivery(number, slot, parcel, announce(tx, slot, parcel) if is_lone else None))
        if rows:
            tx.after_commit(partial(self._take, found, rows[-1]["id"]))

    def _take(self, found: list[_Delivery], up_to: int) -> None:
        for delivery in found:
            if delivery.id > self._taken_up_to and self._services.get(Outbox).lookout.is_kept:
                if (key := _lane_of(delivery.parcel.to)) not in self._lanes:
                    self._lanes[key] = deque()
                    self._tasks.start(self._work_lane(key))
                self._lanes[key].append(delivery)
        self._taken_up_to = max(self._taken_up_to, up_to)

    async def _work_lane(self, key: tuple[str, str, str]) -> None:
        lane, served = self._lanes[key], Counter[str]()
        try:
            while lane:
                lane.remove(delivery := _next_in(lane, served))
                failure = None
                if all(later.slot != delivery.slot for later in lane):
                    failure = await self._deliver(delivery)
                await persistently(partial(self._services.db.write, partial(self._strike_off, delivery, failure)))
        finally:
            del self._lanes[key]

    def _strike_off(self, delivery: _Delivery, failure: str | None, tx: Tx) -> None:
        if failure:
            tx.run("UPDATE outbox SET failure = ? WHERE id = ?", failure, delivery.id)
        else:
            tx.run("DELETE FROM outbox WHERE id = ?", delivery.id)
        for file in repeated_files(tx, delivery.slot, delivery.parcel):
            notice = Phrase("{file} may have been sent more than once.", file=file.name)
            self._services.get(Outbox).put(tx, delivery.parcel.to, Post(notice))
        self._on_delivered(tx, delivery.slot, delivery.parcel.to, failure)

    async def _deliver(self, delivery: _Delivery) -> str | None:
        """Try until it is shown, or return why it never will be."""
        to, parcel = delivery.parcel.to, delivery.parcel
        if preview := self._previews.pop(delivery.slot, None):
            await preview.settled()
        slot = preview.slot if preview else self._slot(delivery.slot, to)
        try:
            if delivery.announced_at:
                slot.take_announcement(delivery.announced_at)
                if not self._pacers[to.platform].has_spare(to, Call.SEND):  # it must not look sent while it waits
                    await persistently(slot.withdraw_announcement)
            await persistently(slot.load)
            too_old = self.streaming_on(to.platform).fresh_final_after_seconds
            if preview and preview.is_answer and 0 < too_old < slot.edited_for:
                await persistently(slot.retire)
            with contextlib.suppress(Refused):
                return await self._show(slot, parcel)
            # Perhaps it was the styles that were refused, or else the editing.
            parcel = replace(parcel, body=parcel.body.unstyled())
            if not slot.is_blank:
                with contextlib.suppress(Refused):
                    return await self._show(slot, parcel)
                await persistently(slot.retire)
            return await self._show(slot, parcel)
        except Exception as error:
            unforeseen = not isinstance(error, PlatformError)
            log.error("A message to %s %s failed: %s", to.platform, to.chat, error, exc_info=unforeseen)
            return self._services.secrets.mask(str(error)) or type(error).__name__

    async def _show(self, slot: Slot, parcel: Parcel) -> str | None:
        """Returns why a file was left out, if one was."""
        parts = (
            await asyncio.to_thread(slot.layout, parcel) if len(parcel.body.text) > LONG_TEXT else slot.layout(parcel)
        )
        backoff, failure = Backoff(FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS), None
        while change := slot.next_change(parts):
            try:
                async with self._pacers[slot.to.platform].turn(slot.to, change.call):
                    await slot.apply(change)
            except Throttled as error:
                log.warning("%s %s", slot.to.platform, error)
            except (Offline, Unsure, StorageFailure) as error:
                log.warning("Sending to %s failed, and will be tried again: %s", slot.to.platform, error)
                await backoff.sleep()
            except Refused as error:
                if change.call is Call.DELETE:
                    return failure  # the new text is all there
                if not isinstance(change.content, Path):
                    raise
                del parts[change.part]
                notice = Phrase("{file} could not be sent: {cause}.", file=change.content.name, cause=str(error))
                await self._services.get(Outbox).send(slot.to, Post(notice))
                failure = plain(notice)
        return failure

    def _slot(self, name: str, to: Address) -> Slot:
        notice = self._services.get(Outbox).wording(to.platform).repeat_notice
        quoting = self._services.profile.settings.platform(to.platform).reply_to_mode
        return Slot(name, to, self._services.adapters[to.platform], self._services.db, notice, quoting)


def _lane_of(to: Address) -> tuple[str, str, str]:
    return to.platform, to.chat, to.thread


def _next_in(lane: deque[_Delivery], served: Counter[str]) -> _Delivery:
    """The people in a room take turns, so that one who floods it keeps nobody else waiting."""
    fairest = min(lane, key=lambda each: served[each.parcel.to.person])
    served[fairest.parcel.to.person] = max(served.values(), default=0) + 1
    return next(each for each in lane if each.slot == fairest.slot)
