"""A rate limiter for the calls that an adapter makes on its own, which the core's limiter does not see."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path

from core.delivery.call_log import CallLog
from core.delivery.rate_limiter import RateLimiter
from core.platforms.adapter import CallKind, RateLimit, RateScope
from core.platforms.types import Address

_ANY_ADDRESS = Address("", "")


class CallLimiter:
    """Allows at most `count` calls in any period of `seconds`."""

    def __init__(self, count: int, seconds: float = 60, *, log_file: Path | None = None) -> None:
        rate = RateLimit(count, seconds, RateScope.BOT, frozenset({CallKind.SEND}))
        self._limiter = RateLimiter((rate,), CallLog(log_file, max_lines=2 * count) if log_file else None)

    async def restore_from_log(self) -> None:
        """Count the previous process's recent calls. Call this before any `acquire`."""
        await self._limiter.restore_from_log()

    @property
    def has_capacity(self) -> bool:
        return self._limiter.has_capacity(_ANY_ADDRESS, CallKind.SEND)

    def acquire(self) -> AbstractAsyncContextManager[object]:
        """Wait for capacity, and count the block as one call."""
        return self._limiter.permit(_ANY_ADDRESS, CallKind.SEND)
