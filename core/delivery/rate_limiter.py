"""Keeps one bot's calls inside its platform's rates, and says when there is room to spare."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator
from weakref import WeakValueDictionary

from core.delivery.call_log import CallLog
from core.platforms.adapter import CallKind, RateLimit, RateLimited, RateScope
from core.platforms.types import Address


class _Bucket:
    """A semaphore whose permits come back late.

    The delay runs from the end of a call: the platform counted it no later than that, whatever the network did.
    """

    def __init__(self, rate: RateLimit) -> None:
        self.rate = rate
        self.in_use = 0  # includes callers still in the queue
        self.reserved = 0  # answers on their way
        self.first_previews = 0  # waiting for room
        self._permits = asyncio.Semaphore(rate.count)
        self._refilled_at = float("-inf")

    @property
    def available(self) -> int:
        return self.rate.count - self.in_use - self.reserved

    async def acquire(self) -> None:
        self.in_use += 1
        try:
            await self._permits.acquire()
        except asyncio.CancelledError:
            self.in_use -= 1
            raise

    def release_later(self, age: float = 0) -> None:
        loop = asyncio.get_running_loop()
        ended_at = loop.time() - age
        if self.rate.token_bucket:
            self._refilled_at = max(self._refilled_at, ended_at) + self.rate.seconds / self.rate.count
        else:
            self._refilled_at = ended_at + self.rate.seconds
        loop.call_at(self._refilled_at + 0.002, self._release)  # the loop's clock ticks in whole milliseconds

    def _release(self) -> None:
        self.in_use -= 1
        self._permits.release()


class RateLimiter:
    def __init__(self, rates: tuple[RateLimit, ...], log: CallLog | None = None) -> None:
        self.rate_limited_count = 0
        self._log = log if rates else None
        self._rates = sorted(rates, key=lambda rate: rate.scope.value)  # one order of taking, so no deadlock
        # An allowance lives as long as a caller or a timer holds it, so idle chats cost nothing.
        self._buckets: WeakValueDictionary[tuple[int, str, str], _Bucket] = WeakValueDictionary()
        self._paused_until: dict[str | None, float] = {}  # by chat; None for all of them

    async def restore_from_log(self) -> None:
        """Those of the process before this one. Call it first."""
        latest: dict[_Bucket, deque[float]] = {}
        calls, pauses = self._log.load() if self._log else ((), ())
        for chat, seconds in pauses:
            self._pause(chat, seconds)
        for to, call, age in calls:
            for allowance in self._buckets_for(to, call):
                if age < allowance.rate.seconds:
                    latest.setdefault(allowance, deque(maxlen=allowance.rate.count)).append(age)
        for allowance, ages in latest.items():
            for age in ages:
                await allowance.acquire()
                allowance.release_later(age)

    @contextlib.asynccontextmanager
    async def permit(self, to: Address, call: CallKind) -> AsyncIterator[None]:
        """Wait until `call` is allowed. A `Throttled` raised inside pauses the chat."""
        with contextlib.ExitStack() as taken:
            await self._wait_while_paused(to)
            for allowance in self._buckets_for(to, call):
                await allowance.acquire()
                taken.callback(allowance.release_later)
            await self._wait_while_paused(to)
            if self._log:
                self._log.add(to, call)
            try:
                yield
            except RateLimited as error:
                self.rate_limited_count += 1
                self._pause(chat := None if error.everywhere else to.chat, error.seconds)
                if self._log:
                    self._log.add_pause(chat, error.seconds)
                raise

    def has_capacity(self, to: Address, call: CallKind, *, first_preview: bool = False) -> bool:
        """Whether `call` can go now without delaying an answer, or someone else's first preview."""
        # Once it has a preview, an answer can only be delivered by an edit, and edits may be scarcer than sends.
        if (
            first_preview
            and call is CallKind.SEND
            and any(each.available < 0 for each in self._buckets_for(to, CallKind.EDIT))
        ):
            return False
        return not self._pause_left(to) and all(
            allowance.available > (0 if first_preview else allowance.first_previews)
            for allowance in self._buckets_for(to, call)
        )

    def fair_interval(self, to: Address, call: CallKind) -> float:
        """The time between one answer's previews that leaves as much for each of the others."""
        shares = (each.rate.seconds * each.reserved / max(1, each.available) for each in self._buckets_for(to, call))
        return max(shares, default=0)

    @contextlib.contextmanager
    def reserve(
        self, to: Address, *calls: CallKind, first_preview: bool = False, already_reserved: CallKind | None = None
    ) -> Iterator[None]:
        """Keep room for one of these calls, for an answer or for a first preview, while inside.

        `held` is a call for which the same answer already keeps room.
        """
        allowances = {allowance for call in calls for allowance in self._buckets_for(to, call)}
        allowances -= set(self._buckets_for(to, already_reserved) if already_reserved else ())

        def count(change: int) -> None:
            for allowance in allowances:
                if first_preview:
                    allowance.first_previews += change
                else:
                    allowance.reserved += change

        count(+1)
        try:
            yield
        finally:
            count(-1)

    def _buckets_for(self, to: Address, call: CallKind) -> Iterator[_Bucket]:
        for index, rate in enumerate(self._rates):
            if call in rate.calls and not (rate.scope is RateScope.GROUP and to.direct):
                key = (
                    index,
                    "" if rate.scope is RateScope.BOT else to.chat,
                    to.thread if rate.scope is RateScope.THREAD else "",
                )
                yield self._buckets.get(key) or self._buckets.setdefault(key, _Bucket(rate))

    def _pause(self, chat: str | None, seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        self._paused_until = {key: until for key, until in self._paused_until.items() if until > now}
        self._paused_until[chat] = max(self._paused_until.get(chat, 0), now + seconds + 0.002)

    def _pause_left(self, to: Address) -> float:
        until = max(self._paused_until.get(to.chat, 0), self._paused_until.get(None, 0))
        return max(0, until - asyncio.get_running_loop().time())

    async def _wait_while_paused(self, to: Address) -> None:
        while seconds := self._pause_left(to):  # noqa: ASYNC110
            await asyncio.sleep(seconds)
