"""Claims, drives and ends runs. The table is the truth; tasks are made to match it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from weakref import WeakSet

from core.base.errors import UNEXPECTED_ERROR, UserError
from core.base.text import Phrase
from core.models.model import ModelUnavailable, OverBudget, OverRunBudget
from core.runs import rows
from core.runs.questions import Questions
from core.runs.queue import RunQueue
from core.runs.run import STOPPED, Outcome, Run, RunEnded, RunResult, RunState, SuspendRun
from core.runs.source import source_of
from core.services import Services
from core.sessions import transcript
from core.storage.sqlite import StorageError, Tx
from core.storage.tasks import Tasks, retry_storage

log = logging.getLogger(__name__)

CLAIM_BATCH_SIZE = (
    16  # a crowd starts a few at a time, so that the first are at the model while the rest are being prepared
)
MAX_CRASHES = 3  # crashes in a row, with no progress between them


Agent = Callable[[Services, Run], Awaitable[RunResult]]


class Runner:
    _agent: Agent  # set by `serve`; a process that only ends runs has none

    def __init__(self, services: Services) -> None:
        self._services = services
        self._queue = services.get(RunQueue)
        self._tasks = Tasks()
        self._executions: dict[int, asyncio.Task[None]] = {}
        self._cancelled: WeakSet[asyncio.Task[None]] = WeakSet()
        self._draining = False

    def end(self, tx: Tx, run_id: int, result: RunResult) -> bool:
        """End a run in any state, from any process; its task is then cancelled. False if it was over already."""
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
        if run.state is RunState.WAITING:  # nobody is left to read what its children find
            for (child,) in tx.all("SELECT id FROM runs WHERE parent = ? AND session != ?", run.id, run.session):
                self.end(tx, child, STOPPED)
        source_of(self._services, run).finish(tx, run, result)
        self._queue.watcher.mark_changed(tx)
        return True

    def stop(self, tx: Tx, session: str) -> int:
        """End everything open in a session and its descendants, and return how many runs that was."""
        count = 0
        while runs := rows.list_open_in_tree(tx, session):  # the end of one run may queue another
            count += sum(self.end(tx, run.id, STOPPED) for run in runs)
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
        """Start nothing more, and wait for what is running."""
        self._draining = True
        await self._tasks.join()

    def _recover(self, tx: Tx) -> None:
        cause = Phrase("The gateway crashed {count} times while working on this, so it gave up.", count=MAX_CRASHES)
        query = "UPDATE runs SET state = 'ready' WHERE host = ? AND state != 'ended' AND state = 'running' RETURNING *"
        for row in tx.all(query, self._services.host.name):
            if row["attempts"] >= MAX_CRASHES:
                self.end(tx, row["id"], RunResult(Outcome.FAILED, cause=cause))

    def _release_running(self, tx: Tx) -> None:
        """A planned stop is not held against the runs that it cuts off."""
        tx.run(
            "UPDATE runs SET state = 'ready', attempts = max(0, attempts - 1)"
            " WHERE host = ? AND state != 'ended' AND state = 'running'",
            self._services.host.name,
        )

    def _claim(self, tx: Tx) -> None:
        # The session that has waited longest goes first, so that one long queue cannot keep a pool to itself.
        query = """
            SELECT id, session, state, pool, pool_size FROM runs WHERE host = ? AND state != 'ended'
            ORDER BY (SELECT active_at FROM sessions WHERE id = session), id
        """
        open_runs = tx.all(query, self._services.host.name)
        running = {row["id"] for row in open_runs if row["state"] == RunState.RUNNING}
        filled = Counter(row["pool"] for row in open_runs if row["id"] in running)
        claimed: list[Run] = []
        for run_id, session, state, pool, size in () if self._draining else open_runs:
            if state in (RunState.RUNNING, RunState.WAITING) or (pool and filled[pool] >= size):
                continue
            if leaving := self._executions.get(run_id):  # it was woken as it began to wait
                tx.after_commit(partial(leaving.add_done_callback, lambda _: self._queue.watcher.check_again()))
                continue
            if len(claimed) >= max(CLAIM_BATCH_SIZE, len(open_runs) // 64):
                tx.after_commit(self._queue.watcher.check_again)
                break
            if row := tx.one(
                "UPDATE OR IGNORE runs SET state = 'running', attempts = attempts + 1 WHERE id = ? RETURNING *", run_id
            ):  # the unique index refuses a second live run in one session
                claimed.append(run := rows.from_row(row))
                filled[pool] += 1
                if state == RunState.QUEUED:
                    transcript.append(tx, session, run_id, run.spec.prompt, self._services.secrets)
        tx.after_commit(partial(self._reconcile_tasks, running, claimed))

    def _reconcile_tasks(self, running: set[int], claimed: list[Run]) -> None:
        if not self._queue.watcher.is_running:
            return
        for run_id in self._executions.keys() - running:
            # A run that has just ended itself first hears that its write went through.
            asyncio.get_running_loop().call_soon(self._cancel_once, self._executions[run_id])
        for run in claimed:
            self._start(run)

    def _cancel_once(self, task: asyncio.Task[None]) -> None:
        """Twice would cut its clearing up short. `Task.cancelling` cannot tell, as it counts timeouts too."""
        if task not in self._cancelled and task.cancel():
            self._cancelled.add(task)

    def _start(self, run: Run) -> None:
        self._executions[run.id] = self._tasks.start(self._execute(run))
        self._executions[run.id].add_done_callback(lambda _: self._executions.pop(run.id))

    async def _execute(self, run: Run) -> None:
        settle: Callable[[Tx], object]
        try:
            result = await self._agent(self._services, run)
        except RunEnded:
            return
        except SuspendRun as wait:
            settle = partial(self._mark_waiting, run=run, wait=wait)
        except StorageError as error:
            log.error("Run %d will resume once it can be stored: %s", run.id, error)
            settle = partial(self._mark_waiting, run=run, wait=SuspendRun(partial(self._queue.wake, run_id=run.id)))
            await asyncio.sleep(1)
        except Exception as error:
            settle = partial(self.end, run_id=run.id, result=_result_for_error(run, error))
        else:
            settle = partial(self.end, run_id=run.id, result=result)
        try:
            await retry_storage(partial(self._services.db.write, settle))
        except Exception as error:
            await self._services.db.write(partial(self.end, run_id=run.id, result=_result_for_error(run, error)))

    def _mark_waiting(self, tx: Tx, run: Run, wait: SuspendRun) -> None:
        if tx.run(
            "UPDATE runs SET state = 'waiting', attempts = 0 WHERE id = ? AND state = 'running'", run.id
        ).rowcount:
            wait.on_suspend(tx)
            self._queue.watcher.mark_changed(tx)


def _result_for_error(run: Run, error: Exception) -> RunResult:
    if not isinstance(error, UserError):
        log.error("Run %d failed", run.id, exc_info=error)
        return RunResult(Outcome.FAILED, cause=UNEXPECTED_ERROR)
    log.warning("Run %d failed: %s", run.id, error)
    may_pass = isinstance(error, ModelUnavailable | OverBudget) and not isinstance(error, OverRunBudget)
    return RunResult(Outcome.UNAVAILABLE if may_pass else Outcome.FAILED, cause=error.text)
