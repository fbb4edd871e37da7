"""Shows the newest state of something unfinished, using only the room that answers leave."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

from core.chat.adapter import Call, PlatformError, Refused
from core.delivery.outbox import Parcel
from core.delivery.pacer import Pacer
from core.delivery.slot import Slot
from core.tasks import Tasks

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25


class Preview:
    def __init__(
        self, slot: Slot, pacer: Pacer, tasks: Tasks, draw: Callable[[], Parcel], may_go: Callable[[], bool], gap: float
    ) -> None:
        self.slot = slot
        self._pacer, self._tasks, self._draw, self._may_go, self._gap = pacer, tasks, draw, may_go, gap
        self._stale = self._closed = self._calling = False
        self._due = 0.0
        self._task: asyncio.Task[None] | None = None

    def changed(self) -> None:
        """Cheap enough to call for every token: drawing waits until a call is due."""
        self._stale = True
        if not self._closed and (self._task is None or self._task.done()):
            self._task = self._tasks.start(self._catch_up())

    def close(self) -> None:
        """Start no more calls. One in flight ends by itself, so that its message is not lost track of."""
        self._closed = True
        if self._task and not self._calling:
            self._task.cancel()

    async def settled(self) -> None:
        self.close()
        if self._task:
            await asyncio.wait([self._task])

    async def _catch_up(self) -> None:
        loop, to = asyncio.get_running_loop(), self.slot.to
        await self.slot.load()
        while self._stale and not self._closed:
            if (wait := self._due - loop.time()) > 0:
                await asyncio.sleep(wait)
            await self._wait_for_room(Call.SEND if self.slot.is_blank else Call.EDIT)
            self._stale = False
            parts = self.slot.layout(self._draw())
            if not parts or not (change := self.slot.next_change(parts)):
                continue
            self._calling = True
            try:
                async with self._pacer.turn(to, change.call):
                    await self.slot.apply(change)
            except PlatformError as error:
                log.info("A preview on %s was not shown: %s", to.platform, error)
                self._closed |= isinstance(error, Refused) or change.call is Call.SEND
            finally:
                self._calling = False
            self._stale |= self.slot.next_change(parts) is not None
            self._due = loop.time() + max(self._gap, self._pacer.fair_gap(to, Call.EDIT))

    async def _wait_for_room(self, call: Call) -> None:
        first = self.slot.is_blank
        with self._pacer.owing(self.slot.to, first_preview=True) if first else contextlib.nullcontext():
            while not (self._may_go() and self._pacer.has_spare(self.slot.to, call, first_preview=first)):  # noqa: ASYNC110
                await asyncio.sleep(min(self._gap, _RETRY_SECONDS) or _RETRY_SECONDS)
