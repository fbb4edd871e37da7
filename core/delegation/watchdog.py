"""Stops subagents that time out or whose process has died. It does not poll while no subagent is running."""

import logging
import time
from functools import partial

from core.delegation.results import ORPHANED, TIMED_OUT
from core.runs.runner import Runner
from core.services import Services
from core.storage.notifier import Notifier
from core.storage.sqlite import Tx
from core.storage.tasks import check_repeatedly, retry_storage

log = logging.getLogger(__name__)

_OPEN_CHILDREN = """
    SELECT runs.id, host, batch, beats, timeout, (SELECT min(at) FROM entries WHERE session = runs.session)
    FROM batches JOIN children ON batch = batches.id JOIN runs ON runs.id = run
    WHERE batches.ended_at IS NULL AND status IS NULL
"""


def notifier(services: Services) -> Notifier:
    """Return the notifier that wakes the watchdog when a batch starts."""
    return Notifier(services.home.runtime / "subagents")


class SubagentWatchdog:
    """Enforces timeouts on this process's subagents, and records a heartbeat for their batches.

    In the gateway it also stops the subagents of other processes whose heartbeats have ceased.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        # When each (batch, heartbeat count) was first seen. The monotonic clock does not jump, and stops while the host
        # is suspended.
        self._heartbeats_seen: dict[tuple[int, int], float] = {}
        self._last_heartbeat = time.monotonic()

    async def serve(self) -> None:
        with notifier(self._services).subscribe() as changed:
            await check_repeatedly(self._check, changed)

    async def _check(self) -> float | None:
        db = self._services.db
        is_busy = await retry_storage(partial(db.all, "SELECT 1 FROM batches WHERE ended_at IS NULL LIMIT 1"))
        return await retry_storage(partial(db.write, self._check_subagents)) if is_busy else None

    def _check_subagents(self, tx: Tx) -> float:
        """Stop the overdue and orphaned subagents, and return the seconds until the next check."""

        services, now = self._services, time.time()
        orphan_timeout = services.profile.settings.delegation.orphan_timeout
        next_check = orphan_timeout / 3
        own_batches: set[int] = set()
        seen: dict[tuple[int, int], float] = {}
        for run, host, batch, beats, timeout, started_at in tx.all(_OPEN_CHILDREN):
            if host == services.host.name:
                own_batches.add(batch)
                remaining = (started_at or now) + timeout - now if timeout else next_check
                if remaining > 0:
                    next_check = min(next_check, remaining)
                else:
                    services.get(Runner).end(tx, run, TIMED_OUT)
            elif services.host.is_gateway:
                seen[batch, beats] = self._heartbeats_seen.get((batch, beats), time.monotonic())
                if time.monotonic() - seen[batch, beats] >= orphan_timeout:
                    log.warning("Stopped subagent %d: %s has sent no heartbeat for %g s.", run, host, orphan_timeout)
                    services.get(Runner).end(tx, run, ORPHANED)
        # A heartbeat costs a disk write, so it is not recorded on every check.
        if time.monotonic() - self._last_heartbeat >= orphan_timeout / 6:
            self._last_heartbeat = time.monotonic()
            for batch in own_batches:
                tx.run("UPDATE batches SET beats = beats + 1 WHERE id = ?", batch)
        self._heartbeats_seen = seen
        return next_check
