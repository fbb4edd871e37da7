"""Stops an execution in which nothing has happened for too long."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from core.base.errors import UserError


class IdleTimeout:
    """A timeout that starts again at each activity."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Record activity. This is called for every token, so it only notes the time and reschedules no timer."""
        self._active_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def enforce(self, seconds: float) -> AsyncIterator[None]:
        """Interrupt the block with a `UserError` after `seconds` without a `reset`. Zero means no limit."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle | None = None

        def check() -> None:
            nonlocal timer
            if (remaining := self._active_at + seconds - time.monotonic()) > 0:
                timer = loop.call_later(remaining, check)
            else:
                deadline.reschedule(loop.time())

        try:
            async with asyncio.timeout(None) as deadline:
                if seconds:
                    check()
                yield
        except TimeoutError:
            if not deadline.expired():
                raise
            raise UserError(
                "Nothing happened for {seconds} s, so the turn was stopped.", seconds=f"{seconds:g}"
            ) from None
        finally:
            if timer:
                timer.cancel()
