"""Tracks a dispatcher's workers in this home's database: which run works on which attempt, and how it ended."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from core.base.host import Host, HostKind
from core.kanban.cards.attempts import ExitKind
from core.kanban.cards.reasons import EndReason
from core.kanban.dispatch.approval_requests import WorkerPost
from core.kanban.dispatch.source import CardSource
from core.kanban.dispatch.tick import Lease, WorkerExit
from core.runs.run import Outcome, RunResult, RunState
from core.runs.runner import Runner
from core.services import Services
from core.storage import file_locks
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals

log = logging.getLogger(__name__)

_EXITS = {
    Outcome.STOPPED: (ExitKind.RECLAIMED, EndReason.STOPPED.stored),
    Outcome.UNAVAILABLE: (ExitKind.RATE_LIMITED, ""),
    Outcome.FAILED: (ExitKind.CRASHED, ""),
    Outcome.OUT_OF_STEPS: (ExitKind.CRASHED, EndReason.OUT_OF_STEPS.stored),
}
_SILENT_EXIT = (ExitKind.PROTOCOL_VIOLATION, EndReason.SILENT_EXIT.stored)
_WORKERS = """
    SELECT host, run, card, attempt, session, state, ending, cause,
        EXISTS (SELECT 1 FROM questions AS q WHERE q.run = runs.id AND q.state = 'open')
    FROM card_workers JOIN runs ON runs.id = run
"""


@dataclass(frozen=True)
class Worker:
    """A run that works on one attempt at a card."""

    host: Host
    run: int
    card: str
    attempt: int
    session: str
    state: str
    ending: str | None
    cause: str | None
    has_open_question: bool  # its run may still be running, if a process of its waits for the answer

    @property
    def lease(self) -> Lease:
        return self.card, self.attempt

    @property
    def has_ended(self) -> bool:
        return self.state == RunState.ENDED

    @property
    def exit(self) -> WorkerExit:
        kind, cause = _EXITS.get(Outcome(self.ending or ""), _SILENT_EXIT)
        return WorkerExit(kind, self.cause or cause)


class WorkerPool:
    """Lists and stops the workers of one host."""

    def __init__(self, services: Services, host: Host) -> None:
        self._services, self._host, self._activity = services, host, services.get(CardSource).activity
        self._stop_timer: asyncio.TimerHandle | None = None

    async def list_workers(self) -> tuple[list[Worker], list[WorkerPost]]:
        """Return this host's workers and their unpublished posts.

        The workers of a detached process that has died are ended as failed, and are included.
        """

        def read(tx: Tx) -> tuple[list[Worker], list[WorkerPost]]:
            query = "SELECT id, run, card, attempt, slot, parcel FROM card_posts JOIN card_workers USING (run)"
            return _all_workers(tx), [WorkerPost(*row) for row in tx.all(f"{query} ORDER BY id")]

        workers, posts = await self._services.db.read(read)
        detached = {
            worker.host for worker in workers if worker.host != self._host and worker.host.kind is HostKind.DETACHED
        }
        dead = {host for host in detached if not file_locks.is_locked(self.lock_file(host))}
        if orphans := [worker for worker in workers if worker.host in dead and not worker.has_ended]:
            died = RunResult(Outcome.FAILED, cause=EndReason.DIED.value)
            await self._services.db.write(
                lambda tx: [self._services.get(Runner).end(tx, worker.run, died) for worker in orphans]
            )
            workers, posts = await self._services.db.read(read)
        for host in dead:
            self.remove_runtime_files(host)
        ours = {worker.run: worker for worker in workers if worker.host in (self._host, *dead)}
        return list(ours.values()), [post for post in posts if post.run in ours]

    def idle_seconds(self, worker: Worker) -> float:
        """Return the seconds since a worker last did anything.

        Waiting for an approval or a subagent counts as activity.
        """
        if worker.state != RunState.RUNNING or worker.has_open_question:
            self._activity[worker.run].touch()
        return time.monotonic() - self._activity[worker.run].last_active

    async def stop_workers(self, workers: Sequence[Worker], published: Sequence[WorkerPost]) -> None:
        """Stop workers whose attempts have ended, with everything they started, and delete the published posts.

        A worker's row is deleted once its run has ended. One that is finishing its own card is left to end by itself.
        """
        workers = [worker for worker in workers if worker.has_ended or not self._activity[worker.run].is_finishing]

        def write(tx: Tx) -> None:
            for post in published:
                tx.run("DELETE FROM card_posts WHERE id = ?", post.id)
            for worker in workers:
                self._services.get(Runner).stop(tx, worker.session)
                if worker.has_ended:
                    tx.run("DELETE FROM card_workers WHERE run = ?", worker.run)

        if workers or published:
            await self._services.db.write(write)
            await asyncio.gather(*(self._services.get(Terminals).stop(worker.session) for worker in workers))
        for worker in workers:
            if worker.has_ended:
                self._activity.pop(worker.run, None)

    async def stop_all(self) -> None:
        """Stop the workers for a planned stop, and keep their sessions for the next attempt.

        A worker that waits for an approval is not stopped, so that its buttons still work.
        """

        def write(tx: Tx) -> None:
            save_session = (
                "REPLACE INTO card_sessions SELECT ?, json_extract(work, '$.profile'), session FROM runs WHERE id = ?"
            )
            for worker in _all_workers(tx):
                if worker.host == self._host and worker.state not in (RunState.WAITING, RunState.ENDED):
                    if worker.state != RunState.QUEUED:
                        tx.run(save_session, worker.card, worker.run)
                    self._services.get(Runner).stop(tx, worker.session)

        await self._services.db.write(write)

    def set_stop_deadline(self, at: float | None) -> None:
        """Stop every worker at the monotonic time `at`, unless a later call moves or clears the deadline.

        After that time another dispatcher may claim their cards.
        """

        def write(tx: Tx) -> None:
            for worker in _all_workers(tx):
                if worker.host == self._host and self._services.get(Runner).stop(tx, worker.session):
                    log.warning("Stopped the worker on %s, whose claim could not be renewed.", worker.card)

        def stop() -> None:
            self._services.tasks.start_write(self._services.db, write)

        if self._stop_timer:
            self._stop_timer.cancel()
        self._stop_timer = None if at is None else asyncio.get_running_loop().call_later(at - time.monotonic(), stop)

    def lock_file(self, host: Host) -> Path:
        """Return the file that a detached process keeps locked for as long as it lives."""
        return self._services.home.runtime / f"{host.name}.workers"

    def remove_runtime_files(self, host: Host) -> None:
        home = self._services.home
        for path in (*home.runtime.glob(f"{host.name}.*"), home.locks / f"{host.name}.lock"):
            path.unlink(missing_ok=True)


def _all_workers(tx: Tx) -> list[Worker]:
    return [Worker(Host.parse(host), *rest) for host, *rest in tx.all(_WORKERS)]
