"""Stops the processes left behind by a session that exists for a single run."""

from core.runs.run import Run
from core.services import Services
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals


def stop_processes(services: Services, tx: Tx, run: Run) -> None:
    """After the commit, stop the processes that the run's session started."""
    # Searching for processes is costly, so skip it unless the session made an unrepeatable tool call: only such a
    # call, which leaves a `started` entry, can have started one.
    if tx.value("SELECT 1 FROM entries WHERE session = ? AND kind = 'started'", run.session):
        tx.after_commit(lambda: services.tasks.start(services.get(Terminals).stop(run.session)))
