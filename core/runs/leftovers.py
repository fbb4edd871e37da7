"""Ends what a session that lives for one run leaves running."""

from core.runs.run import Run
from core.services import Services
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals


def stop_processes(services: Services, tx: Tx, run: Run) -> None:
    # Looking for processes takes a process, and only an unrepeatable call can have started one.
    if tx.value("SELECT 1 FROM entries WHERE session = ? AND kind = 'started'", run.session):
        tx.after_commit(lambda: services.tasks.start(services.get(Terminals).stop(run.session)))
