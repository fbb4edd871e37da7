"""Adds runs to the queue and wakes waiting ones. The `Runner` of the process named in each row executes them."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import NamedTuple

from core.base.host import Host
from core.models.messages import User
from core.runs.run import Run, RunSpec
from core.services import Services
from core.settings.effective import agent_at
from core.storage import records
from core.storage.sqlite import Tx
from core.storage.table_watcher import TableWatcher


class Pool(NamedTuple):
    """A concurrency limit: at most `size` runs with the same pool name are running at once."""

    name: str
    size: int


class RunQueue:
    """Queues and wakes runs, from any process."""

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
        """Queue a run and return its id. It starts once its session has no other run in progress.

        `host` is the process that will execute it. The default is `services.host`.
        """
        mask, profile = self._services.secrets.mask, spec.profile
        prompt = replace(spec.prompt, text=mask(spec.prompt.text), preface=mask(spec.prompt.preface))
        if not profile and spec.answers_at:
            profile = agent_at(self._services.profile.settings, spec.answers_at).profile
        run_id: int = tx.value(
            "INSERT INTO runs (session, host, state, parent, root, pool, pool_size, work, created_at)"
            " VALUES (?, ?, 'queued', ?, ?, ?, ?, ?, ?) RETURNING id",
            session,
            (host or self._services.host).name,
            parent.id if parent else None,
            (parent.root or parent.id) if parent else None,
            pool.name if pool else None,
            pool.size if pool else None,
            records.dump(replace(spec, prompt=prompt, profile=profile)),
            time.time(),
        )
        self.advance(tx, session)
        return run_id

    def enqueue_follow_up(self, tx: Tx, parent: Run, spec: RunSpec) -> int:
        """Queue a run that carries on an earlier one's work, with that run's session, process, pool and budget."""
        [(host, pool, size)] = tx.all("SELECT host, pool, pool_size FROM runs WHERE id = ?", parent.id)
        return self.enqueue(
            tx, parent.session, spec, parent=parent, pool=pool and Pool(pool, size), host=Host.parse(host)
        )

    def advance(self, tx: Tx, session: str) -> None:
        """Let a session's next run be claimed, unless the session has one in progress."""
        query = """
            UPDATE runs SET startable_at = ?2 WHERE startable_at IS NULL
            AND id IN (SELECT min(id) FROM runs WHERE session = ?1 AND state = 'queued' GROUP BY host)
            AND NOT EXISTS (SELECT 1 FROM runs WHERE session = ?1 AND state IN ('ready', 'running', 'waiting'))
        """
        tx.run(query, session, time.time())
        self.watcher.mark_changed(tx)

    def replace_prompt(self, tx: Tx, run: Run, prompt: User) -> None:
        """Change the prompt of a run that is still queued. Its secrets must already be masked."""
        work = records.dump(replace(run.spec, prompt=prompt))
        tx.run("UPDATE runs SET work = ? WHERE id = ? AND state = 'queued'", work, run.id)

    def wake(self, tx: Tx, run_id: int) -> None:
        """Let a waiting run continue. A run in any other state is not affected."""
        tx.run("UPDATE runs SET state = 'ready' WHERE id = ? AND state = 'waiting'", run_id)
        self.watcher.mark_changed(tx)
