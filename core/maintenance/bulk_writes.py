"""Long series of writes that must not lock other processes out of the database."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from core.services import Services
from core.storage.sqlite import Tx

T = TypeVar("T")

_LOCK_POLL_SECONDS = 0.025  # how often SQLite tries a lock again, in its first tenth of a second


async def write_then_pause(services: Services, work: Callable[[Tx], T]) -> T:
    """Make one write of a long series, and then pause if another process may be waiting to write.

    Other processes only poll the write lock, so without a pause they would never find it free.
    """
    began = time.monotonic()
    result = await services.db.write(work)
    if any(services.home.runtime.glob("runs/*")):  # each process that executes runs has a notifier pipe there
        await asyncio.sleep(max(_LOCK_POLL_SECONDS, (time.monotonic() - began) / 2))
    return result
