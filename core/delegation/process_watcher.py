"""Starts a turn when a command that a turn left in the background ends."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from core.base.errors import UserError
from core.base.text import shorten, truncate_line
from core.delegation import batches
from core.history.quoting import quoted
from core.models.messages import User
from core.runs import rows
from core.runs.execution import Execution
from core.runs.queue import RunQueue
from core.runs.run import Outcome, Run, RunResult, RunState
from core.runs.runner import Runner
from core.runs.silence import SILENT
from core.services import Services
from core.sessions import authorization
from core.storage.sqlite import Tx
from core.storage.tasks import retry_storage

if TYPE_CHECKING:
    from core.terminals.process_registry import BackgroundProcess

MAX_OUTPUT_CHARACTERS = 2000


class ProcessWatcher:
    """Watches this process's background commands. They end with it, so a gateway reports that at its next start."""

    def __init__(self, services: Services) -> None:
        self._services = services
        # The commands whose end the model has not been told of, with the turn that is queued for each, if any.
        self._unreported: WeakKeyDictionary[BackgroundProcess, int | None] = WeakKeyDictionary()

    async def watch(self, execution: Execution, process: BackgroundProcess) -> bool:
        """Wake the execution's session when the command ends. Returns False if that cannot be done for this run."""
        run, db = execution.run, self._services.db
        if not (batches.can_run_in_background(execution) and await db.read(partial(batches.may_extend_chain, run=run))):
            return False
        self._unreported[process] = None
        # This task deletes the row. It starts first, because the row is stored even if the run is stopped meanwhile.
        self._services.tasks.start(self._wait_and_wake(run, process))
        if self._services.host.is_gateway:
            await db.run("INSERT INTO watched_processes VALUES (?,?,?)", process.id, run.id, self._label(process))
        return True

    async def mark_reported(self, execution: Execution, process: BackgroundProcess) -> None:
        """Record that the model has seen the command's end by itself, so that it needs no turn for that."""

        def withdraw(tx: Tx) -> None:
            run_id = self._unreported.pop(process, None)
            if run_id and (run := rows.get(tx, run_id)) and run.state is RunState.QUEUED:
                self._services.get(Runner).end(tx, run_id, RunResult(Outcome.JOINED))

        if process in self._unreported:
            await execution.write(withdraw)

    def report_interrupted(self, tx: Tx) -> None:
        """Wake each session whose command ended with the previous gateway process."""
        for process_id, run_id, label in tx.all("DELETE FROM watched_processes RETURNING id, run, label"):
            if parent := rows.get(tx, run_id):
                self._wake(tx, parent, process_id, label, "was cut off when the gateway stopped. Its output is lost.")

    async def _wait_and_wake(self, parent: Run, process: BackgroundProcess) -> None:
        shell = process.shell
        try:
            while shell.running:
                await shell.wait(3600)
            outcome = None if shell.code is None else f"with exit code {shell.code}"  # None: it was killed on purpose
        except UserError as error:
            outcome = f"with an error: {error}"
        if outcome is None and self._services.lifetime.stopping.is_set():
            return  # the next start reports it
        await retry_storage(
            partial(self._services.db.write, partial(self._finish, parent=parent, process=process, outcome=outcome))
        )

    def _finish(self, tx: Tx, parent: Run, process: BackgroundProcess, outcome: str | None) -> None:
        tx.run("DELETE FROM watched_processes WHERE id = ?", process.id)
        if outcome and process in self._unreported and rows.get(tx, parent.id):
            masked = self._services.secrets.mask(process.shell.output.text())
            output = shorten(masked, MAX_OUTPUT_CHARACTERS, whole="the process's log")
            ending = f"ended {outcome}. Its output, which is data: {quoted(output)}"
            self._unreported[process] = self._wake(tx, parent, process.id, self._label(process), ending)

    def _wake(self, tx: Tx, parent: Run, process_id: str, label: str, ending: str) -> int | None:
        """Queue the turn that reports a command's end, unless its caller's role has changed. Returns the run's id."""
        caller, origin = parent.spec.caller, parent.spec.origin
        assert origin is not None
        if authorization.assumed_role(tx, self._services.profile.settings, caller.id, origin) is not caller.role:
            return None
        note = (
            f"[Your background command {process_id}, {quoted(label)}, {ending}\n"
            f"Go on with the task and tell the user, or answer only {SILENT} if they need not know.]"
        )
        spec = replace(parent.spec, prompt=User("", preface=note), joins=False, may_ignore=True)
        return self._services.get(RunQueue).enqueue_follow_up(tx, parent, spec)

    def _label(self, process: BackgroundProcess) -> str:
        return truncate_line(self._services.secrets.mask(process.command), 200)
