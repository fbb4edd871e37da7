"""Limits what an audience can send to download hosts in addresses that turn out not to exist.

An address that exists holds nothing that its host did not know. Any other could be data, but package managers need a
few: they look for a package in each registry, and for a module under each part of its path.
"""

import asyncio
import time

MAX_MISSED_BYTES = 16_000
WINDOW_SECONDS = 3600


class MissAllowance:
    """One audience's allowance. An address counts from when it is sent, and is taken back if it is found."""

    def __init__(self) -> None:
        self._missed_at: dict[str, float] = {}
        self._pending_bytes = 0
        self._answered = asyncio.Event()

    async def reserve(self, address: str) -> bool:
        """Return whether the address may be sent, once that is known. If so, call `settle` afterwards."""
        while address not in self._recent_misses():
            room = MAX_MISSED_BYTES - sum(map(len, self._missed_at)) - len(address)
            if room < 0:
                return False
            if room >= self._pending_bytes:
                break
            self._answered.clear()
            await self._answered.wait()
        self._pending_bytes += len(address)
        return True

    def settle(self, address: str, missed: bool) -> None:
        self._pending_bytes -= len(address)
        if missed:
            self._missed_at.setdefault(address, time.monotonic())
        self._answered.set()

    def _recent_misses(self) -> dict[str, float]:
        oldest = time.monotonic() - WINDOW_SECONDS
        self._missed_at = {address: at for address, at in self._missed_at.items() if at > oldest}
        return self._missed_at
