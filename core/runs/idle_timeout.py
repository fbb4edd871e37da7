"""Stops a turn in which nothing has happened for too long."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from core.base.errors import UserError


class IdleTimeout:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Called for every token, so it moves no timer."""
        self._active_at = time.monotonic()

    @contextlib.asynccontextmanager
    async def enforce(self, seconds: float) -> AsyncIterator[None]:
        """Zero is no limit."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle | None = None

        def look() -> None:
            nonlocal timer
            if (left := self._active_at + seconds - time.monotonic()) > 0:
                timer = loop.call_later(left, look)
            else:
                deadline.reschedule(loop.time())

        try:
            async with asyncio.timeout(None) as deadline:
                if seconds:
                    look()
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
