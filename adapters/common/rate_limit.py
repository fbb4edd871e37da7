"""Paces the calls that an adapter makes unasked, which the core cannot count."""

from contextlib import AbstractAsyncContextManager

from core.delivery.rate_limiter import RateLimiter
from core.platforms.adapter import CallKind, RateLimit, RateScope
from core.platforms.types import Address

_ANY_ADDRESS = Address("", "")


class CallLimiter:
    def __init__(self, count: int, seconds: float = 60) -> None:
        self._limiter = RateLimiter((RateLimit(count, seconds, RateScope.BOT, frozenset({CallKind.SEND})),))

    @property
    def has_capacity(self) -> bool:
        return self._limiter.has_capacity(_ANY_ADDRESS, CallKind.SEND)

    def acquire(self) -> AbstractAsyncContextManager[None]:
        return self._limiter.permit(_ANY_ADDRESS, CallKind.SEND)
