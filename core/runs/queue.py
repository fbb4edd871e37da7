"""Adds runs to the queue and wakes waiting ones. The `Runner` of the process named in each row executes them."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from core.base.host import Host
from core.runs.run import Run, RunSpec
from core.services import Services
from core.storage import records
from core.storage.sqlite import Tx
from core.storage.table_watcher import TableWatcher


@dataclass(frozen=True)
class Pool:
    """Runs that name the same pool take turns once `size` of them are running."""

    name: str
    size: int


class RunQueue:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.watcher = TableWatcher(services.db, services.home.runtime / "runs")

    def enqueue(
        self,
        tx: Tx,
        session: str,
        spec: RunSpec,
        *,
        parent: Run | None = None,
        pool: Pool | None = None,
        host: Host | None = None,
    ) -> int:
        """It starts once its session has no live run. `host` names who drives it, if not this kind of process."""
        mask = self._services.secrets.mask
        prompt = replace(spec.prompt, text=mask(spec.prompt.text), preface=mask(spec.prompt.preface))
        run_id: int = tx.value(
            "INSERT INTO runs (session, host, state, parent, root, pool, pool_size, work, created_at)"
            " VALUES (?, ?, 'queued', ?, ?, ?, ?, ?, ?) RETURNING id",
            session,
            (host or self._services.host).name,
            parent and parent.id,
            parent and (parent.root or parent.id),
            pool and pool.name,
            pool and pool.size,
            records.dump(replace(spec, prompt=prompt)),
            time.time(),
        )
        self.watcher.mark_changed(tx)
        return run_id

    def wake(self, tx: Tx, run_id: int) -> None:
        tx.run("UPDATE runs SET state = 'ready' WHERE id = ? AND state = 'waiting'", run_id)
        self.watcher.mark_changed(tx)
