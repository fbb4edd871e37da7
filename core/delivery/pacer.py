"""Keeps one bot's calls inside its platform's rates, and says when there is room to spare."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator
from weakref import WeakValueDictionary

from core.chat.adapter import Call, Per, Rate, Throttled
from core.chat.vocabulary import Address
from core.delivery.call_log import CallLog


class _Allowance:
    """A semaphore whose permits come back late.

    The delay runs from the end of a call: the platform counted it no later than that, whatever the network did.
    """

    def __init__(self, rate: Rate) -> None:
        self.rate = rate
        self.taken = 0  # includes callers still in the queue
        self.owed = 0  # answers on their way
        self.first_previews = 0  # waiting for room
        self._permits = asyncio.Semaphore(rate.count)
        self._refilled_at = float("-inf")

    @property
    def spare(self) -> int:
        return self.rate.count - self.taken - self.owed

    async def take(self) -> None:
        self.taken += 1
        try:
            await self._permits.acquire()
        except asyncio.CancelledError:
            self.taken -= 1
            raise

    def give_back_later(self, age: float = 0) -> None:
        loop = asyncio.get_running_loop()
        ended_at = loop.time() - age
        if self.rate.steady:
            self._refilled_at = max(self._refilled_at, ended_at) + self.rate.seconds / self.rate.count
        else:
            self._refilled_at = ended_at + self.rate.seconds
        loop.call_at(self._refilled_at + 0.002, self._give_back)  # the loop's clock ticks in whole milliseconds

    def _give_back(self) -> None:
        self.taken -= 1
        self._permits.release()


class Pacer:
    def __init__(self, rates: tuple[Rate, ...], log: CallLog | None = None) -> None:
        self.throttles = 0
        self._log = log if rates else None
        self._rates = sorted(rates, key=lambda rate: rate.per.value)  # one order of taking, so no deadlock
        # An allowance lives as long as a caller or a timer holds it, so idle chats cost nothing.
        self._allowances: WeakValueDictionary[tuple[int, str, str], _Allowance] = WeakValueDictionary()
        self._paused_until: dict[str | None, float] = {}  # by chat; None for all of them

    async def count_earlier_calls(self) -> None:
        """Those of the process before this one. Call it first."""
        latest: dict[_Allowance, deque[float]] = {}
        calls, pauses = self._log.load() if self._log else ((), ())
        for chat, seconds in pauses:
            self._pause(chat, seconds)
        for to, call, age in calls:
            for allowance in self._drawn_on(to, call):
                if age < allowance.rate.seconds:
                    latest.setdefault(allowance, deque(maxlen=allowance.rate.count)).append(age)
        for allowance, ages in latest.items():
            for age in ages:
                await allowance.take()
                allowance.give_back_later(age)

    @contextlib.asynccontextmanager
    async def turn(self, to: Address, call: Call) -> AsyncIterator[None]:
        """Wait until `call` is allowed. A `Throttled` raised inside pauses the chat."""
        with contextlib.ExitStack() as taken:
            await self._sit_out_pause(to)
            for allowance in self._drawn_on(to, call):
                await allowance.take()
                taken.callback(allowance.give_back_later)
            await self._sit_out_pause(to)
            if self._log:
                self._log.add(to, call)
            try:
                yield
            except Throttled as error:
                self.throttles += 1
                self._pause(chat := None if error.everywhere else to.chat, error.seconds)
                if self._log:
                    self._log.add_pause(chat, error.seconds)
                raise

    def has_spare(self, to: Address, call: Call, *, first_preview: bool = False) -> bool:
        """Whether `call` can go now without delaying an answer, or someone else's first preview."""
        # Once it has a preview, an answer can only be delivered by an edit, and edits may be scarcer than sends.
        if first_preview and call is Call.SEND and any(each.spare < 0 for each in self._drawn_on(to, Call.EDIT)):
            return False
        return not self._pause_left(to) and all(
            allowance.spare > (0 if first_preview else allowance.first_previews)
            for allowance in self._drawn_on(to, call)
        )

    def fair_gap(self, to: Address, call: Call) -> float:
        """The time between one answer's previews that leaves as much for each of the others."""
        shares = (each.rate.seconds * each.owed / max(1, each.spare) for each in self._drawn_on(to, call))
        return max(shares, default=0)

    @contextlib.contextmanager
    def owing(self, to: Address, *calls: Call, first_preview: bool = False, held: Call | None = None) -> Iterator[None]:
        """Keep room for one of these calls, for an answer or for a first preview, while inside.

        `held` is a call for which the same answer already keeps room.
        """
        allowances = {allowance for call in calls for allowance in self._drawn_on(to, call)}
        allowances -= set(self._drawn_on(to, held) if held else ())

        def count(change: int) -> None:
            for allowance in allowances:
                if first_preview:
                    allowance.first_previews += change
                else:
                    allowance.owed += change

        count(+1)
        try:
            yield
        finally:
            count(-1)

    def _drawn_on(self, to: Address, call: Call) -> Iterator[_Allowance]:
        for index, rate in enumerate(self._rates):
            if call in rate.calls and not (rate.per is Per.GROUP and to.direct):
                key = (index, "" if rate.per is Per.BOT else to.chat, to.thread if rate.per is Per.THREAD else "")
                yield self._allowances.get(key) or self._allowances.setdefault(key, _Allowance(rate))

    def _pause(self, chat: str | None, seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        self._paused_until = {key: until for key, until in self._paused_until.items() if until > now}
        self._paused_until[chat] = max(self._paused_until.get(chat, 0), now + seconds + 0.002)

    def _pause_left(self, to: Address) -> float:
        until = max(self._paused_until.get(to.chat, 0), self._paused_until.get(None, 0))
        return max(0, until - asyncio.get_running_loop().time())

    async def _sit_out_pause(self, to: Address) -> None:
        while seconds := self._pause_left(to):  # noqa: ASYNC110
            await asyncio.sleep(seconds)
