"""Decides which of a chat's deliveries makes the next platform call."""

import asyncio
from collections import Counter

from core.delivery.delivery import MAX_RETRY_SECONDS, Delivery
from core.storage.tasks import wait_for_event


class ChatQueue:
    """The unfinished deliveries of one chat or thread.

    People take turns, one call each, so that neither a flood nor a long answer delays anybody else. One person's posts
    stay in order, except that a post which keeps failing lets the later ones pass.
    """

    def __init__(self) -> None:
        self.deliveries: list[Delivery] = []
        self._last_turn = Counter[str]()  # by lane
        self._changed = asyncio.Event()

    def add(self, delivery: Delivery) -> None:
        for earlier in self.deliveries:
            if earlier.slot == delivery.slot:
                earlier.is_replaced = True
        self.deliveries.append(delivery)
        self.wake()

    def wake(self) -> None:
        """Make `next` look at the deliveries again."""
        self._changed.set()

    def lets_preview_pass(self, slot: str) -> bool:
        return all(delivery.may_be_passed and delivery.slot != slot for delivery in self.deliveries)

    async def next(self) -> Delivery:
        """Wait until a delivery is due, and return the one whose person has waited longest for a turn."""
        while True:
            self._changed.clear()
            now, candidates = asyncio.get_running_loop().time(), self._candidates()
            if due := [delivery for delivery in candidates if delivery.due_at <= now or delivery.is_replaced]:
                chosen = min(due, key=lambda delivery: self._last_turn[delivery.lane])
                self._last_turn[chosen.lane] = max(self._last_turn.values(), default=0) + 1
                return chosen
            await wait_for_event(self._changed, min(delivery.due_at for delivery in candidates) - now)

    def keep_order(self, waiting: Delivery) -> None:
        """Delay a retry until after those of the same person's earlier posts, so that an outage ends in order."""
        now = asyncio.get_running_loop().time()
        if waiting.due_at <= now:
            return
        for earlier in self.deliveries[: self.deliveries.index(waiting)]:
            if earlier.lane == waiting.lane and earlier.due_at <= now + MAX_RETRY_SECONDS:
                waiting.due_at = max(waiting.due_at, earlier.due_at)

    def _candidates(self) -> list[Delivery]:
        """Return the deliveries that no earlier post of the same person holds back."""
        candidates, held_lanes = [], set()
        for delivery in self.deliveries:
            if delivery.lane not in held_lanes:
                candidates.append(delivery)
                if not delivery.may_be_passed:
                    held_lanes.add(delivery.lane)
        return candidates
