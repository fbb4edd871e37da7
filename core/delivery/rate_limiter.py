"""Keeps one bot's calls within its platform's rate limits, and tells optional calls whether there is capacity."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from weakref import WeakValueDictionary

from core.delivery.call_log import CallLog
from core.platforms.adapter import CallKind, RateLimit, RateLimited, RateScope
from core.platforms.types import Address

IN_TRANSIT_SECONDS = 1  # how much later a call that was cancelled may still reach the platform
_CLOCK_MARGIN_SECONDS = 0.002  # the event loop's clock ticks in whole milliseconds, so a timer can fire early


class _Bucket:
    """One rate limit in one scope: a semaphore whose permits are released after a delay.

    The delay starts at the end of a call, because the platform counted the call no later than that, however slow the
    network was. A cancelled call has no response to show that, so it is taken to end `IN_TRANSIT_SECONDS` later.
    """

    def __init__(self, rate: RateLimit) -> None:
        self.rate = rate
        self.in_use = 0  # includes callers that are still waiting for a permit
        self.reserved = 0  # for answers that are still being written
        self.first_previews = 0  # previews that wait for capacity to send their first message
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
        """Schedule the release of a permit whose call ended `age` seconds ago. A negative age is in the future."""
        loop = asyncio.get_running_loop()
        ended_at = loop.time() - age
        if self.rate.token_bucket:
            self._refilled_at = max(self._refilled_at, ended_at) + self.rate.seconds / self.rate.count
        else:
            self._refilled_at = ended_at + self.rate.seconds
        loop.call_at(self._refilled_at + _CLOCK_MARGIN_SECONDS, self._release)

    def _release(self) -> None:
        self.in_use -= 1
        self._permits.release()


class RateLimiter:
    """Enforces one platform's rate limits.

    Every call goes through `permit`. Optional calls, such as previews, first check `has_capacity`, which leaves aside
    what answers have claimed with `reserve`.
    """

    def __init__(self, rates: tuple[RateLimit, ...], log: CallLog | None = None) -> None:
        self.rate_limited_count = 0
        self._log = log if rates else None
        # Every caller acquires its buckets in the same order, which prevents deadlocks.
        ordered = list(enumerate(sorted(rates, key=lambda rate: rate.scope.value)))
        self._rates = {call: [(index, rate) for index, rate in ordered if call in rate.calls] for call in CallKind}
        # A bucket lives as long as a caller or a timer holds it, so idle chats cost nothing.
        self._buckets: WeakValueDictionary[tuple[int, str, str], _Bucket] = WeakValueDictionary()
        self._paused_until: dict[str | None, float] = {}  # by chat; None for all of them

    async def restore_from_log(self) -> None:
        """Count the previous process's recent calls and pauses against the limits. Call this before any `permit`."""
        latest: dict[_Bucket, deque[float]] = {}
        calls, pauses = self._log.load() if self._log else ((), ())
        for chat, seconds in pauses:
            self._pause(chat, seconds)
        for to, call, age in calls:
            for bucket in self._buckets_for(to, call):
                if age < bucket.rate.seconds:
                    latest.setdefault(bucket, deque(maxlen=bucket.rate.count)).append(age)
        for bucket, ages in latest.items():
            for age in ages:
                await bucket.acquire()
                bucket.release_later(age)

    @contextlib.asynccontextmanager
    async def permit(self, to: Address, call: CallKind) -> AsyncIterator[Callable[[], None]]:
        """Wait until `call` is allowed. If the block raises `RateLimited`, pause the chat or the whole bot as asked.

        The call counts until the block ends, or until the function that this yields is called.
        """
        held: list[_Bucket] = []

        def release(age: float = 0) -> None:
            while held:
                held.pop().release_later(age)

        try:
            await self._wait_while_paused(to)
            for bucket in self._buckets_for(to, call):
                await bucket.acquire()
                held.append(bucket)
            await self._wait_while_paused(to)
            if self._log:
                self._log.add(to, call)
            try:
                yield release
            except asyncio.CancelledError:
                release(age=-IN_TRANSIT_SECONDS)
                raise
            except RateLimited as error:
                self.rate_limited_count += 1
                chat = None if error.everywhere else to.chat
                self._pause(chat, error.seconds)
                if self._log:
                    self._log.add_pause(chat, error.seconds)
                raise
        finally:
            release()

    def has_capacity(self, to: Address, call: CallKind, *, first_preview: bool = False) -> bool:
        """Return whether `call` can be made now without delaying an answer or another chat's first preview."""
        # Once it has a preview, an answer can only be delivered by an edit, and edits may be scarcer than sends.
        is_first_send = first_preview and call is CallKind.SEND
        if is_first_send and any(bucket.available < 0 for bucket in self._buckets_for(to, CallKind.EDIT)):
            return False
        if self._pause_left(to):
            return False
        return all(
            bucket.available > (0 if first_preview else bucket.first_previews) for bucket in self._buckets_for(to, call)
        )

    def fair_interval(self, to: Address, call: CallKind) -> float:
        """Return the seconds between one answer's preview updates that leave an equal share for the other answers."""
        shares = (
            bucket.rate.seconds * bucket.reserved / max(1, bucket.available) for bucket in self._buckets_for(to, call)
        )
        return max(shares, default=0)

    @contextlib.contextmanager
    def reserve(
        self, to: Address, *calls: CallKind, first_preview: bool = False, already_reserved: CallKind | None = None
    ) -> Iterator[None]:
        """Reserve capacity for any one of `calls` during the block, for an answer or for a first preview.

        `already_reserved` is a call for which the same answer has a reservation already, so as not to count it twice.
        """
        buckets = {bucket for call in calls for bucket in self._buckets_for(to, call)}
        if already_reserved:
            buckets -= set(self._buckets_for(to, already_reserved))

        def count(change: int) -> None:
            for bucket in buckets:
                if first_preview:
                    bucket.first_previews += change
                else:
                    bucket.reserved += change

        count(+1)
        try:
            yield
        finally:
            count(-1)

    def _buckets_for(self, to: Address, call: CallKind) -> Iterator[_Bucket]:
        """Yield the bucket of each rate limit that applies to this call."""
        for index, rate in self._rates[call]:
            if not (rate.scope is RateScope.GROUP and to.direct):
                chat = "" if rate.scope is RateScope.BOT else to.chat
                thread = to.thread if rate.scope is RateScope.THREAD else ""
                key = index, chat, thread
                yield self._buckets.get(key) or self._buckets.setdefault(key, _Bucket(rate))

    def _pause(self, chat: str | None, seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        self._paused_until = {key: until for key, until in self._paused_until.items() if until > now}
        self._paused_until[chat] = max(self._paused_until.get(chat, 0), now + seconds + _CLOCK_MARGIN_SECONDS)

    def _pause_left(self, to: Address) -> float:
        if not self._paused_until:
            return 0
        until = max(self._paused_until.get(to.chat, 0), self._paused_until.get(None, 0))
        return max(0, until - asyncio.get_running_loop().time())

    async def _wait_while_paused(self, to: Address) -> None:
        while seconds := self._pause_left(to):  # noqa: ASYNC110
            await asyncio.sleep(seconds)
