"""This home's side of a dispatcher's workers: which run works on which attempt, and how each ended."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from core.board.attempts import ExitKind
from core.board.dispatch import Exit, Lease
from core.board.reasons import Reason
from core.board.requests import Remark
from core.board.worker import card_source
from core.host import Host, HostKind
from core.runs.run import Ending, Outcome, State
from core.runs.runner import Runner
from core.services import Services
from core.storage import locks
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals

log = logging.getLogger(__name__)

_EXITS = {
    Outcome.STOPPED: (ExitKind.RECLAIMED, Reason.STOPPED.stored),
    Outcome.UNAVAILABLE: (ExitKind.RATE_LIMITED, ""),
    Outcome.FAILED: (ExitKind.CRASHED, ""),
    Outcome.OUT_OF_STEPS: (ExitKind.CRASHED, Reason.OUT_OF_STEPS.stored),
}
_SILENT_EXIT = (ExitKind.PROTOCOL_VIOLATION, Reason.SILENT_EXIT.stored)
_WORKERS = """
    SELECT host, run, card, attempt, session, state, ending, cause
    FROM card_workers JOIN runs ON runs.id = run
"""


@dataclass(frozen=True)
class Worker:
    host: Host
    run: int
    card: str
    attempt: int
    session: str
    state: str
    ending: str | None
    cause: str | None

    @property
    def lease(self) -> Lease:
        return self.card, self.attempt

    @property
    def has_ended(self) -> bool:
        return self.state == State.ENDED

    @property
    def exit(self) -> Exit:
        kind, cause = _EXITS.get(Outcome(self.ending or ""), _SILENT_EXIT)
        return Exit(kind, self.cause or cause)


class Crew:
    def __init__(self, services: Services, host: Host) -> None:
        self._services, self._host, self._activity = services, host, card_source(services).activity
        self._fence: asyncio.TimerHandle | None = None

    async def muster(self) -> tuple[list[Worker], list[Remark]]:
        """Our workers, with those of any detached process that died, and what they have to say."""

        def read(tx: Tx) -> tuple[list[Worker], list[Remark]]:
            query = "SELECT id, run, card, attempt, slot, parcel FROM card_posts JOIN card_workers USING (run)"
            return _everyone(tx), [Remark(*row) for row in tx.all(f"{query} ORDER BY id")]

        workers, remarks = await self._services.db.read(read)
        detached = {w.host for w in workers if w.host != self._host and w.host.kind is HostKind.DETACHED}
        dead = {host for host in detached if not locks.is_held(self.sign_of_life(host))}
        if orphans := [worker for worker in workers if worker.host in dead and not worker.has_ended]:
            died = Ending(Outcome.FAILED, cause=Reason.DIED.value)
            await self._services.db.write(lambda tx: [self._services.get(Runner).end(tx, w.run, died) for w in orphans])
            workers, remarks = await self._services.db.read(read)
        for host in dead:
            self.clear_up_after(host)
        ours = {worker.run: worker for worker in workers if worker.host in (self._host, *dead)}
        return list(ours.values()), [remark for remark in remarks if remark.run in ours]

    def silence(self, worker: Worker) -> float:
        """Seconds since it last did anything. Waiting for an approval or a subagent counts as work."""
        if worker.state != State.RUNNING:
            self._activity[worker.run].stir()
        return time.monotonic() - self._activity[worker.run].at

    async def dismiss(self, workers: Sequence[Worker], published: Sequence[Remark]) -> None:
        """For those whose attempt is over: stop each with all that it started, and forget it once it has ended."""
        workers = [worker for worker in workers if worker.has_ended or not self._activity[worker.run].is_finishing]

        def write(tx: Tx) -> None:
            for remark in published:
                tx.run("DELETE FROM card_posts WHERE id = ?", remark.id)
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

    async def recall(self) -> None:
        """For a planned stop. A worker that waits for an approval is kept, so that its buttons still work."""

        def write(tx: Tx) -> None:
            keep = (
                "REPLACE INTO card_sessions SELECT ?, json_extract(work, '$.profile'), session FROM runs WHERE id = ?"
            )
            for worker in _everyone(tx):
                if worker.host == self._host and worker.state not in (State.WAITING, State.ENDED):
                    if worker.state != State.QUEUED:
                        tx.run(keep, worker.card, worker.run)
                    self._services.get(Runner).stop(tx, worker.session)

        await self._services.db.write(write)

    def fence(self, at: float | None) -> None:
        """Stop every worker at this time, after which the cards may be someone else's, unless it is put off."""

        def write(tx: Tx) -> None:
            for worker in _everyone(tx):
                if worker.host == self._host and self._services.get(Runner).stop(tx, worker.session):
                    log.warning("Stopped the worker on %s, whose claim could not be renewed.", worker.card)

        def stop() -> None:
            self._services.tasks.store(self._services.db, write)

        if self._fence:
            self._fence.cancel()
        self._fence = None if at is None else asyncio.get_running_loop().call_later(at - time.monotonic(), stop)

    def sign_of_life(self, host: Host) -> Path:
        return self._services.home.runtime / f"{host.name}.workers"

    def clear_up_after(self, host: Host) -> None:
        for path in self._services.home.runtime.glob(f"{host.name}.*"):
            path.unlink(missing_ok=True)


def _everyone(tx: Tx) -> list[Worker]:
    return [Worker(Host.parse(host), *rest) for host, *rest in tx.all(_WORKERS)]
