"""Exponential backoff between retries."""

import asyncio
import random

_MAX_DOUBLINGS = 64  # far past any maximum delay, and far from overflowing a float


def backoff_delay(retries: int, first: float, maximum: float) -> float:
    """Return the seconds to wait after `retries` earlier retries: `first`, doubled for each, up to `maximum`."""
    return min(first * 2.0 ** min(retries, _MAX_DOUBLINGS), maximum)


class Backoff:
    """The delays of one retry loop.

    With `jitter`, each delay is up to a quarter shorter, so that clients that failed together do not retry together.
    """

    def __init__(self, first: float = 0.25, maximum: float = 30, *, jitter: bool = False) -> None:
        self._first, self._maximum, self._jitter = first, maximum, jitter
        self._retries = 0

    @property
    def delay(self) -> float:
        """The next delay in seconds, before jitter."""
        return backoff_delay(self._retries, self._first, self._maximum)

    def next_delay(self) -> float:
        """Count a retry, and return the seconds to wait before it."""
        delay = self.delay
        self._retries += 1
        return delay * random.uniform(0.75, 1) if self._jitter else delay

    async def sleep(self, *, at_least: float = 0) -> None:
        """Wait before a retry. `at_least` is for a wait that the server asked for."""
        await asyncio.sleep(max(at_least, self.next_delay()))

    def reset(self) -> None:
        """Go back to the first delay, after a success."""
        self._retries = 0
