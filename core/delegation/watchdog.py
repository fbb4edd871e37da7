"""Stops subagents that have run out of time, or whose process has died. With none running, it only waits."""

import logging
import time
from functools import partial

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
    return Notifier(services.home.runtime / "subagents")


class SubagentWatchdog:
    def __init__(self, services: Services) -> None:
        self._services = services
        # When each batch's beat was first seen, on a clock that neither jumps nor runs while the host sleeps.
        self._heartbeats_seen: dict[tuple[int, int], float] = {}
        self._last_heartbeat = time.monotonic()

    async def serve(self) -> None:
        with notifier(self._services).subscribe() as rung:
            await check_repeatedly(self._check, rung)

    async def _check(self) -> float | None:
        db = self._services.db
        is_busy = await retry_storage(partial(db.all, "SELECT 1 FROM batches WHERE ended_at IS NULL LIMIT 1"))
        return await retry_storage(partial(db.write, self._look)) if is_busy else None

    def _look(self, tx: Tx) -> float:
        """Returns the seconds until it must look again."""
        from core.delegation.results import ORPHANED, TIMED_OUT

        services, now = self._services, time.time()
        patience = services.profile.settings.delegation.orphan_timeout
        pause, own, heard = patience / 3, set(), {}
        for run, host, batch, beats, timeout, started_at in tx.all(_OPEN_CHILDREN):
            if host == services.host.name:
                own.add(batch)
                left = (started_at or now) + timeout - now if timeout else pause
                if left > 0:
                    pause = min(pause, left)
                else:
                    services.get(Runner).end(tx, run, TIMED_OUT)
            elif services.host.is_gateway:
                heard[batch, beats] = self._heartbeats_seen.get((batch, beats), time.monotonic())
                if time.monotonic() - heard[batch, beats] >= patience:
                    log.warning("Stopped subagent %d: %s has shown no sign of life for %g s.", run, host, patience)
                    services.get(Runner).end(tx, run, ORPHANED)
        if (
            time.monotonic() - self._last_heartbeat >= patience / 6
        ):  # not at every ring, as it costs a write to the disk
            self._last_heartbeat = time.monotonic()
            for batch in own:
                tx.run("UPDATE batches SET beats = beats + 1 WHERE id = ?", batch)
        self._heartbeats_seen = heard
        return pause
