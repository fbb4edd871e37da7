"""Paces the events that the bot sends.

A homeserver counts messages, edits, reactions, redactions and joins against one limit. The core's rate limiter does
not see all of them, so they are all counted here.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from core.platforms.adapter import RateLimited

RESERVE = 2  # tokens that previews and reactions always leave for answers


class Pacer:
    """A token bucket like Synapse's. An event that matters less leaves a `reserve` of tokens for answers."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._per_second, self._burst = per_second, burst
        self.optional_reserve = max(burst // 2, 1)  # for events that nothing depends on
        self._queue = asyncio.Lock()
        self._full_at = 0.0  # when the bucket will be full again, if no more is taken

    def has_capacity(self, reserve: int) -> bool:
        return self._seconds_until(reserve) <= 0

    @contextlib.asynccontextmanager
    async def permit(self, reserve: int = 0) -> AsyncIterator[None]:
        """Wait for a token. Events that need no reserve go first, in the order of their calls."""
        async with contextlib.nullcontext() if reserve else self._queue:
            while (seconds := self._seconds_until(reserve)) > 0:  # noqa: ASYNC110
                await asyncio.sleep(seconds)
            now = time.monotonic()
            was_full, self._full_at = self._full_at <= now, max(self._full_at, now) + 1 / self._per_second
        try:
            yield
        except RateLimited as error:  # an earlier process had used tokens, or the server's limit is lower
            empty_until = time.monotonic() + error.seconds
            self._full_at = max(self._full_at, empty_until + (self._burst - 1) / self._per_second)
            raise
        if was_full:  # the server's bucket began to refill when it got the event, which may be as late as now
            self._full_at += time.monotonic() - now

    def _seconds_until(self, reserve: int) -> float:
        """Return the wait until a token can be taken with `reserve` left over."""
        return self._full_at - time.monotonic() - max(self._burst - 1 - reserve, 0) / self._per_second
