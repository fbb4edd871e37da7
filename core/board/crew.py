"""This home's side of its workers: which run works on which attempt, and how each ended."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from core.board import attachments
from core.board.attachments import Attachment
from core.board.briefing import STAGE, Briefing, staged
from core.board.cards import Card
from core.board.desk import Board
from core.board.dispatch import Exit, Lease
from core.chat import sessions
from core.models.messages import User
from core.models.model import Choice
from core.runs.run import Outcome, State, Work
from core.services import Services
from core.storage.sqlite import Tx

ORCHESTRATOR_SKILL = "kanban-orchestrator"
_INSTRUCTIONS = """\
You are a worker on a kanban board, and the first message is your card. Nobody is watching, so ask no questions.
End with exactly one of these calls, or the attempt counts as failed:
- kanban_complete, with a summary that stands alone: the person who asked and the next workers read only that. \
Name the files that they need in `artifacts`; nothing else leaves your workspace.
- kanban_block, when you cannot go on. Its reason goes to a person, so put your question there."""
_TENANT = "\nThis card is for the tenant {0}. Start any memory entry with [{0}], and use no other tenant's."
_RESUMED = (
    "A restart cut you off, and the card is yours again. Carry on. "
    "If your last call has no result, it may or may not have happened: check before you repeat it."
)
_EXITS = {
    Outcome.STOPPED: ("reclaimed", "Its worker was stopped."),
    Outcome.UNAVAILABLE: ("rate_limited", ""),
    Outcome.FAILED: ("crashed", ""),
    Outcome.OUT_OF_STEPS: ("crashed", "The worker used all its steps."),
}
_SILENT_EXIT = ("protocol_violation", "The worker ended without completing or blocking the card.")
_WORKERS = """
    SELECT run, board, card, attempt, chat, session, host, state, ending, cause
    FROM card_workers JOIN runs ON runs.id = run
"""


@dataclass(frozen=True)
class Worker:
    run: int
    board: str
    card: str
    attempt: int
    chat: str
    session: str
    host: str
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
        return Exit(self.lease, kind, self.cause or cause)


def everyone(tx: Tx) -> list[Worker]:
    return [Worker(*row) for row in tx.all(_WORKERS)]


def behind(tx: Tx, run_id: int) -> Worker | None:
    row = tx.one(f"{_WORKERS} WHERE run = ?", run_id)
    return Worker(*row) if row else None


async def prepare(services: Services, briefing: Briefing) -> Work:
    """Put a claimed card's files where its worker can read them, and say what the worker is to do."""
    card, profile = briefing.card, briefing.card.assignee or ""
    await _stage(services, card, briefing.files)
    skills = json.loads(card.skills)
    if briefing.sums_up or profile == services.profile.settings.kanban.orchestrator_profile.lower():
        skills = dict.fromkeys([ORCHESTRATOR_SKILL, *skills])
    return Work(
        source="card",
        caller=card.caller,
        prompt=User(briefing.text),
        about=card.id,
        profile=profile,
        model=Choice(card.model_override or ""),
        extra_toolsets=("kanban",),
        withheld=("clarify",),
        skills=tuple(skills),
        instructions=_INSTRUCTIONS + (_TENANT.format(card.tenant) if card.tenant else ""),
        workspace=card.workspace_path or "",
        env=tuple(_variables(card, services.board.store.location).items()),
        attended=False,
    )


def enlist(services: Services, tx: Tx, card: Card, work: Work, host: str) -> int:
    query = "DELETE FROM card_sessions WHERE card = ? AND profile = ? RETURNING session"
    if session := tx.value(query, card.id, work.profile):
        work = replace(work, prompt=replace(work.prompt, preface=_RESUMED))
    session = session or sessions.create(tx, card.owner, direct=bool(card.direct))
    run = services.runner.enqueue(tx, session, work, host=host)
    row = (run, card.board, card.id, card.attempt, card.chat)
    tx.run("INSERT INTO card_workers (run, board, card, attempt, chat) VALUES (?, ?, ?, ?, ?)", *row)
    return run


def keep_session(tx: Tx, worker: Worker) -> None:
    query = "REPLACE INTO card_sessions SELECT ?, json_extract(work, '$.profile'), session FROM runs WHERE id = ?"
    tx.run(query, worker.card, worker.run)


async def _stage(services: Services, card: Card, files: list[Attachment]) -> None:
    """Through the terminal, which may be another machine, and which follows no link out of the workspace."""
    if files:
        board, profile = Board(services.board.store, card.board), services.profiles.get(card.assignee or "")
        workspace = await services.terminals.files(profile, card.caller, card.workspace_path or "")
        await workspace.write(f"{STAGE}/.gitignore", b"*\n")
        for file in files:
            await workspace.write(staged(file), await board.read(attachments.content_of, file))


def _variables(card: Card, database: str) -> Mapping[str, str]:
    values = {
        "KANBAN_TASK": card.id,
        "KANBAN_RUN_ID": str(card.attempt),
        "KANBAN_BOARD": card.board,
        "KANBAN_DB": database,
        "KANBAN_WORKSPACE": card.workspace_path,
        "KANBAN_BRANCH": card.branch_name,
        "PROFILE": card.assignee,
        "TENANT": card.tenant,
    }
    return {f"{prefix}_{name}": value for prefix in ("TALARIA", "HERMES") for name, value in values.items() if value}
