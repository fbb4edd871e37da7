"""Keeps a fault of this machine from being taken for an event that cannot be read."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from core.base.faults import is_host_fault
from core.base.retry import Backoff

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_RETRY_SECONDS = 5


async def retry_receive(attempt: Callable[[], Awaitable[T]]) -> T:
    """Parse or store an event, and try again for as long as the machine is at fault.

    Any error that this raises is the event's own, so the caller may acknowledge the event and skip it.
    """
    backoff = Backoff(maximum=MAX_RETRY_SECONDS)
    while True:
        try:
            return await attempt()
        except Exception as error:
            if not (isinstance(error, OSError) or is_host_fault(error)):
                raise
            log.error("An event could not be stored. Trying again in %g s: %s", backoff.delay, error)
        await backoff.sleep()
