import asyncio

import pytest

from core.delivery import rate_limiter
from core.platforms.adapter import CallKind, RateLimit, RateScope
from core.platforms.types import Address

TO, TYPING = Address("discord", "1"), CallKind.TYPING


@pytest.mark.parametrize("token_bucket", [False, True])
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_cancelled_call_counts_for_longer_because_it_may_still_be_on_its_way(
    is_cancelled, token_bucket, skip_ahead, monkeypatch
):
    monkeypatch.setattr(rate_limiter, "IN_TRANSIT_SECONDS", 100)
    limiter = rate_limiter.RateLimiter((RateLimit(1, 100, RateScope.BOT, frozenset({TYPING}), token_bucket),))
    sent, answered = asyncio.Event(), asyncio.Event()

    async def call():
        async with limiter.permit(TO, TYPING):
            sent.set()
            await answered.wait()

    async def has_capacity_after(seconds):
        skip_ahead(seconds)
        await asyncio.sleep(0.001)
        return limiter.has_capacity(TO, TYPING)

    task = asyncio.create_task(call())
    await sent.wait()
    if is_cancelled:
        task.cancel()
    else:
        answered.set()
    await asyncio.wait([task])

    assert not await has_capacity_after(50)
    assert await has_capacity_after(100) is not is_cancelled
    assert await has_capacity_after(100)
