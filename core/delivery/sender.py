"""Delivers the outbox: in order within a conversation, and without one chat holding up another."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from core.chat.adapter import Edits, Offline, Refused, Throttled, Unsure
from core.chat.vocabulary import Address, Post
from core.delivery.outbox import Parcel
from core.delivery.pacer import Pacer
from core.delivery.preview import Preview
from core.delivery.slot import Slot
from core.services import Services
from core.storage import records
from core.storage.sqlite import StorageFailure
from core.tasks import Tasks
from core.text import Phrase, italic

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 30


@dataclass(frozen=True)
class _Delivery:
    id: int
    slot: str
    parcel: Parcel


class Sender:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._pacers = {name: Pacer(adapter.limits.rates) for name, adapter in services.adapters.items()}
        self._lanes: dict[tuple[str, str, str], deque[_Delivery]] = {}
        self._previews: dict[str, Preview] = {}
        self._tasks = Tasks()
        self._taken_up_to = 0

    async def serve(self) -> None:
        try:
            with self._services.outbox.doorbell.listening() as rung:
                while True:
                    rung.clear()
                    await self._take_new()
                    await rung.wait()
        finally:
            await self._tasks.cancel()

    async def drain(self) -> None:
        await self._take_new()
        await self._tasks.finished()

    def expecting(self, to: Address) -> contextlib.AbstractContextManager[None]:
        """While inside, previews leave room for one answer to `to`."""
        return self._pacers[to.platform].owing(to) if to.platform in self._pacers else contextlib.nullcontext()

    def preview(self, to: Address, slot: str, draw: Callable[[], Post]) -> Preview | None:
        """Open a preview, which a post to the same slot must later replace or remove. None if `to` has none."""
        if not isinstance(self._services.adapters.get(to.platform), Edits):
            return None
        if earlier := self._previews.get(slot):
            earlier.close()
        preview = self._previews[slot] = Preview(
            earlier.slot if earlier else self._slot(slot, to),
            self._pacers[to.platform],
            self._tasks,
            draw=lambda: self._services.outbox.wrap(to, draw()),
            may_go=lambda: _lane_of(to) not in self._lanes,
            gap=self._services.profile.settings.streaming.edit_interval,
        )
        return preview

    async def _take_new(self) -> None:
        query = "SELECT id, platform, slot, parcel FROM outbox WHERE id > ? AND failure IS NULL ORDER BY id"
        for row in await self._services.db.all(query, self._taken_up_to):
            if row["id"] <= self._taken_up_to or row["platform"] not in self._pacers:
                continue
            self._taken_up_to = row["id"]
            delivery = _Delivery(row["id"], row["slot"], records.load(Parcel, row["parcel"]))
            if (key := _lane_of(delivery.parcel.to)) not in self._lanes:
                self._lanes[key] = deque()
                self._tasks.start(self._work_lane(key))
            self._lanes[key].append(delivery)

    async def _work_lane(self, key: tuple[str, str, str]) -> None:
        lane = self._lanes[key]
        try:
            while lane:
                delivery = lane.popleft()
                failure = None
                if all(later.slot != delivery.slot for later in lane):
                    failure = await self._deliver(delivery)
                if failure:
                    await self._services.db.run("UPDATE outbox SET failure = ? WHERE id = ?", failure, delivery.id)
                else:
                    await self._services.db.run("DELETE FROM outbox WHERE id = ?", delivery.id)
        finally:
            del self._lanes[key]

    async def _deliver(self, delivery: _Delivery) -> str | None:
        """Try until it is shown, or return why it never will be."""
        to = delivery.parcel.to
        if preview := self._previews.pop(delivery.slot, None):
            await preview.settled()
        slot = preview.slot if preview else self._slot(delivery.slot, to)
        delay = FIRST_RETRY_SECONDS
        while True:
            try:
                await self._show(slot, delivery.parcel)
            except Throttled as error:
                log.warning("%s %s", to.platform, error)
            except (Offline, Unsure, StorageFailure) as error:
                log.warning("Sending to %s failed, and will be tried again: %s", to.platform, error)
                await asyncio.sleep(delay)
                delay = min(2 * delay, LONGEST_RETRY_SECONDS)
            except Exception as error:
                unforeseen = not isinstance(error, Refused)
                log.error("A message to %s %s failed: %s", to.platform, to.chat, error, exc_info=unforeseen)
                return self._services.secrets.mask(str(error)) or type(error).__name__
            else:
                return None

    async def _show(self, slot: Slot, parcel: Parcel) -> None:
        await slot.load()
        parts = slot.layout(parcel)
        while change := slot.next_change(parts):
            async with self._pacers[slot.to.platform].turn(slot.to, change.call):
                await slot.apply(change)

    def _slot(self, name: str, to: Address) -> Slot:
        notice = self._services.outbox.wording(to.platform).styled((italic(Phrase("(may be a repeat)")), "\n"))
        return Slot(name, to, self._services.adapters[to.platform], self._services.db, notice)


def _lane_of(to: Address) -> tuple[str, str, str]:
    return to.platform, to.chat, to.thread
