"""Retries for the calls that an adapter makes on its own. The core cannot retry calls that it did not make."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from core.base.retry import Backoff
from core.platforms.adapter import MaybeSent, NotSent, RateLimited

T = TypeVar("T")
log = logging.getLogger(__name__)


async def retry_call(call: Callable[[], Awaitable[T]]) -> T:
    """Retry a call until it succeeds or raises `Rejected`. The call must be safe to repeat."""
    backoff = Backoff()
    while True:
        try:
            return await call()
        except RateLimited as error:
            await asyncio.sleep(error.seconds)
        except (NotSent, MaybeSent) as error:
            log.warning("A call failed, retrying: %s", error)
            await backoff.sleep()
