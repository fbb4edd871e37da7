"""Stops everything that runs on behalf of a user whose access was revoked."""

from dataclasses import replace

from core.chat import turns
from core.cron import heartbeats, jobs
from core.kanban.cards import rules
from core.kanban.cards.transaction import Board
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.runs import rows
from core.runs.questions import Questions
from core.runs.run import STOPPED
from core.runs.runner import Runner
from core.services import Services
from core.sessions import web_sign_ins
from core.storage.sqlite import Tx
from core.terminals.terminals import Terminals


async def stop_user_work(services: Services, person: str) -> None:
    """End a person's runs, processes, heartbeats and sign-ins to the web page, and put their jobs and cards on hold.

    Nothing else is deleted. In a shared session, other people's turns and processes continue.
    """

    def end_runs(tx: Tx) -> None:
        web_sign_ins.delete_for_person(tx, person)
        heartbeats.clear_all(tx, person)
        for row in tx.all("SELECT * FROM jobs WHERE owner = ? AND next_at IS NOT NULL", person):
            jobs.save_and_schedule(services, tx, replace(jobs.from_row(row), paused=True))
        while busy := turns.busy_sessions(tx, person):  # the end of one run may queue another
            open_runs = (run for session in busy for run in rows.list_open(tx, session.id))
            for run in open_runs:
                if run.spec.caller.id == person:
                    services.get(Runner).end(tx, run.id, STOPPED)
        services.get(Questions).withdraw_where(tx, lambda run: run.spec.caller.id == person)

    try:
        # The cards come first, or the dispatcher would start their workers again.
        store = services.get(BoardService).store
        if store.exists:
            await Board(store, DEFAULT_BOARD).write(rules.schedule_all, person)
    finally:
        await services.db.write(end_runs)
        terminals = services.get(Terminals)
        owners = terminals.process_registry.list_owners()
        await terminals.stop_owners((session, owner) for session, owner in owners if owner == person)
