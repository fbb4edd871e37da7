"""Claims, executes and ends runs.

The `runs` table is the source of truth. After each change to it, asyncio tasks are started and cancelled to match.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from weakref import WeakSet

from core.base.errors import UNEXPECTED_ERROR, UserError
from core.base.faults import is_host_fault
from core.base.text import Phrase
from core.models.errors import ModelUnavailable, OverBudget, OverRunBudget
from core.runs import rows
from core.runs.questions import Questions
from core.runs.queue import RunQueue
from core.runs.run import STOPPED, Outcome, Run, RunEnded, RunResult, RunState, SuspendRun
from core.runs.source import source_of
from core.services import Services
from core.sessions import sessions, transcript
from core.storage.sqlite import Row, Tx
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

# Many queued runs start in batches, so that the first reach the model while the rest are being prepared.
CLAIM_BATCH_SIZE = 16
MAX_RUNNING_RUNS = 2000  # in one process, whatever their pools allow
MAX_CRASHES = 3  # crashes in a row, with no progress between them
CRASHED_TOO_OFTEN = Phrase("The gateway crashed {count} times while working on this, so it gave up.", count=MAX_CRASHES)


Agent = Callable[[Services, Run], Awaitable[RunResult]]


class Runner:
    """Executes the runs of this process's host, each in a task of its own."""

    _agent: Agent  # set by `serve`; a process that only ends runs has none

    def __init__(self, services: Services) -> None:
        self._services = services
        self._queue = services.get(RunQueue)
        self._tasks = Tasks()
        self._executions: dict[int, asyncio.Task[None]] = {}
        self._cancelled: WeakSet[asyncio.Task[None]] = WeakSet()
        self._draining = False

    def end(self, tx: Tx, run_id: int, result: RunResult) -> bool:
        """End a run in any state, from any process, and so cancel its task. Return False if it had already ended."""
        run = rows.get(tx, run_id)
        if run is None or run.state is RunState.ENDED:
            return False
        tx.run(
            "UPDATE runs SET state = 'ended', ending = ?, ended_at = ? WHERE id = ?",
            result.outcome,
            time.time(),
            run.id,
        )
        if run.state is not RunState.QUEUED:
            if result.answer:
                transcript.append(tx, run.session, run.id, result.answer, self._services.secrets)
            self._services.get(Questions).withdraw(tx, run)
        if run.state is RunState.WAITING:  # stop its subagents, whose results nobody would read
            for (child,) in tx.all("SELECT id FROM runs WHERE parent = ? AND session != ?", run.id, run.session):
                self.end(tx, child, STOPPED)
        log.info("Run %d ended: %s", run.id, result.outcome)
        source_of(self._services, run).finish(tx, run, result)
        self._queue.advance(tx, run.session)
        return True

    def stop(self, tx: Tx, session: str) -> int:
        """End every open run in a session and its descendants, and return how many there were."""
        count = 0
        while runs := rows.list_open_in_tree(tx, session):  # the end of one run may queue another
            count += sum(self.end(tx, run.id, STOPPED) for run in runs)
        stopped = set(sessions.with_descendants(tx, [session]))
        self._services.get(Questions).withdraw_where(tx, lambda run: run.session in stopped)
        return count

    async def serve(self, agent: Agent) -> None:
        """Execute this process's runs with `agent` until cancelled."""
        self._agent = agent
        await self._services.db.write(self._recover)
        try:
            await self._queue.watcher.run(self._claim)
        finally:
            await self._tasks.cancel()
            await self._services.db.write(self._release_running)

    async def drain(self) -> None:
        """Stop claiming runs, and wait for those that are running."""
        self._draining = True
        await self._tasks.join()

    def _recover(self, tx: Tx) -> None:
        """Resume the runs that a crash interrupted, and fail those that have been interrupted too often."""
        # `state != 'ended'` is redundant, but SQLite needs it to use the partial index `open_runs`.
        query = "UPDATE runs SET state = 'ready' WHERE host = ? AND state != 'ended' AND state = 'running' RETURNING *"
        for row in tx.all(query, self._services.host.name):
            if row["attempts"] >= MAX_CRASHES:
                self.end(tx, row["id"], RunResult(Outcome.FAILED, cause=CRASHED_TOO_OFTEN))

    def _release_running(self, tx: Tx) -> None:
        """At shutdown, mark the running runs as ready to resume. The interruption does not count as a crash."""
        # `state != 'ended'` selects the partial index `open_runs`.
        tx.run(
            "UPDATE runs SET state = 'ready', attempts = max(0, attempts - 1)"
            " WHERE host = ? AND state != 'ended' AND state = 'running'",
            self._services.host.name,
        )

    def _claim(self, tx: Tx) -> None:
        """Claim the runs that can start, and update the tasks after the commit."""
        running = rows.running_pools(tx, self._services.host.name)
        claimed = [] if self._draining else self._claim_batch(tx, Counter(running.values()))
        tx.after_commit(partial(self._reconcile_tasks, set(running), claimed))

    def _claim_batch(self, tx: Tx, running_in_pool: Counter[str | None]) -> list[Run]:
        """Mark as running the first runs that their sessions and pools allow to start.

        A run joins the line only once it is next in its session, so one long queue cannot keep a pool to itself.
        """
        claimed: list[Run] = []
        free = MAX_RUNNING_RUNS - running_in_pool.total()
        for row in rows.list_startable(tx, self._services.host.name, CLAIM_BATCH_SIZE + 1):
            if len(claimed) >= free:
                break
            if row["pool"] and running_in_pool[row["pool"]] >= row["pool_size"]:
                continue
            if previous_task := self._executions.get(row["id"]):
                # The run was woken just as it began to wait. Claim it once its previous task has finished.
                tx.after_commit(partial(previous_task.add_done_callback, lambda _: self._queue.watcher.check_again()))
                continue
            if len(claimed) >= CLAIM_BATCH_SIZE:
                tx.after_commit(self._queue.watcher.check_again)
                break
            if run := self._mark_running(tx, row):
                claimed.append(run)
                running_in_pool[row["pool"]] += 1
        return claimed

    def _mark_running(self, tx: Tx, row: Row) -> Run | None:
        """Claim one run. If another host has started a run in its session, put it behind that one and return None."""
        # A unique index makes this update do nothing if the session already has a run in progress.
        query = "UPDATE OR IGNORE runs SET state = 'running', attempts = attempts + 1 WHERE id = ? RETURNING *"
        if (updated := tx.one(query, row["id"])) is None:
            tx.run("UPDATE runs SET startable_at = NULL WHERE id = ?", row["id"])
            tx.after_commit(self._queue.watcher.check_again)
            return None
        run = rows.from_row(updated)
        if row["state"] == RunState.QUEUED:
            transcript.append(tx, run.session, run.id, run.spec.prompt, self._services.secrets)
            return replace(run, is_first_execution=True)
        return run

    def _reconcile_tasks(self, running: set[int], claimed: list[Run]) -> None:
        """Cancel the tasks of runs that are no longer running, and start tasks for the newly claimed runs."""
        if not self._queue.watcher.is_running:
            return
        for run_id in self._executions.keys() - running:
            # Deferred, so that a task that has just ended its own run first receives the result of that write.
            asyncio.get_running_loop().call_soon(self._cancel_once, self._executions[run_id])
        for run in claimed:
            self._start(run)

    def _cancel_once(self, task: asyncio.Task[None]) -> None:
        """Cancel a task at most once, because a second cancellation would interrupt its cleanup.

        `Task.cancelling` cannot be used for this, because it also counts timeouts.
        """
        if task not in self._cancelled and task.cancel():
            self._cancelled.add(task)

    def _start(self, run: Run) -> None:
        self._executions[run.id] = self._tasks.start(self._execute(run))
        self._executions[run.id].add_done_callback(lambda _: self._executions.pop(run.id))

    async def _execute(self, run: Run) -> None:
        """Run the agent, and then store that the run has ended or is waiting."""
        place = run.spec.origin.label if run.spec.origin else "no chat"
        log.info("Run %d (%s) is working for %s in %s", run.id, run.spec.source, run.spec.caller.id, place)
        store_outcome: Callable[[Tx], object]
        try:
            result = await self._agent(self._services, run)
        except RunEnded:
            return
        except SuspendRun as suspension:
            store_outcome = partial(self._mark_waiting, run=run, suspension=suspension)
        except Exception as error:
            if is_host_fault(error):
                log.error("Run %d will resume: %s", run.id, error)
                resume_at_once = SuspendRun(partial(self._queue.wake, run_id=run.id))
                store_outcome = partial(self._mark_waiting, run=run, suspension=resume_at_once)
                await asyncio.sleep(1)
            elif isinstance(error, ModelUnavailable):
                store_outcome = partial(self._postpone_or_end, run=run, result=_result_for_error(run, error))
            else:
                store_outcome = partial(self.end, run_id=run.id, result=_result_for_error(run, error))
        else:
            store_outcome = partial(self.end, run_id=run.id, result=result)
        try:
            await retry_storage(partial(self._services.db.write, store_outcome))
        except Exception as error:
            await self._services.db.write(partial(self.end, run_id=run.id, result=_result_for_error(run, error)))

    def _postpone_or_end(self, tx: Tx, run: Run, result: RunResult) -> None:
        """End a run whose model is unavailable, unless its source will wake it later."""
        if not source_of(self._services, run).postpone(tx, run, result.cause):
            self.end(tx, run.id, result)
        else:
            self._mark_waiting(tx, run, SuspendRun(lambda tx: None))

    def _mark_waiting(self, tx: Tx, run: Run, suspension: SuspendRun) -> None:
        query = "UPDATE runs SET state = 'waiting', attempts = 0 WHERE id = ? AND state = 'running'"
        if tx.run(query, run.id).rowcount:
            log.info("Run %d is waiting", run.id)
            suspension.on_suspend(tx)
            self._queue.watcher.mark_changed(tx)


def _result_for_error(run: Run, error: Exception) -> RunResult:
    """Log the error that ended a run, and return the run's result."""
    if not isinstance(error, UserError):
        log.error("Run %d failed", run.id, exc_info=error)
        return RunResult(Outcome.FAILED, cause=UNEXPECTED_ERROR)
    log.warning("Run %d failed: %s", run.id, error)
    is_temporary = isinstance(error, ModelUnavailable | OverBudget) and not isinstance(error, OverRunBudget)
    return RunResult(Outcome.UNAVAILABLE if is_temporary else Outcome.FAILED, cause=error.text)
