"""Starts a worker on a claimed card: creates its workspace, builds its briefing and queues its run."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from core.base.discovery import import_in_thread
from core.base.host import Host
from core.kanban.cards import attachments
from core.kanban.cards.attachments import Attachment
from core.kanban.cards.card import Card, EventKind, scratch_workspace
from core.kanban.cards.checkouts import branch_of
from core.kanban.cards.transaction import DISPATCHER, Actor, Board, BoardTx
from core.kanban.dispatch import briefing, workspaces
from core.kanban.dispatch.briefing import Briefing
from core.kanban.dispatch.source import CardSource, own_card
from core.kanban.service import BoardService
from core.models.messages import User
from core.models.model import ModelChoice
from core.runs.queue import RunQueue
from core.runs.run import RunSpec, SourceKind
from core.services import Services
from core.sessions import sessions
from core.storage.sqlite import Tx
from core.terminals import stored_files
from core.terminals.terminals import Terminals

ORCHESTRATOR_SKILL = "kanban-orchestrator"
WORKER_INSTRUCTIONS = """\
You are a worker on a kanban board, and the first message is your card. Nobody is watching, so ask no questions.
End with exactly one of these calls, or the attempt counts as failed:
- kanban_complete, with a summary that stands alone: the person who asked and the next workers read only that. \
Name the files that they need in `artifacts`. Cards that wait for yours can also read your workspace.
- kanban_block, when you cannot go on. Its reason goes to a person, so put your question there."""
_TENANT = "\nThis card is for the tenant {0}. Start any memory entry with [{0}], and use no other tenant's."
_RESUMED = (
    "A restart cut you off, and the card is yours again. Carry on. "
    "If your last call has no result, it may or may not have happened: check before you repeat it."
)


async def launch(services: Services, card: Card, host: Host, pid: int) -> Path:
    """Queue the worker's run for `host`, whose process is `pid`, and return the workspace."""
    board = Board(services.get(BoardService).store, card.board, replace(DISPATCHER, card=card.id, attempt=card.attempt))
    path, branch = await workspaces.make(services, board, card)
    checkout = ""
    if card.repo:
        await import_in_thread("core.kanban.repositories.checking_out")  # loads cryptography
        from core.kanban.repositories.checking_out import check_out

        checkout, branch = await check_out(services, board, card, path), branch_of(card.id)
    worker_briefing = replace(await board.write(_record_spawn, path, branch, pid), checkout=checkout)
    spec = await _prepare_run(services, worker_briefing)
    await services.db.write(lambda tx: _enqueue_worker(services, tx, worker_briefing.card, spec, host))
    return path


async def _record_spawn(tx: BoardTx, workspace: Path, branch: str | None, pid: int) -> Briefing:
    """Record the workspace and the worker's process on the card, and return its briefing."""
    card = await own_card(tx)
    await tx.update(card, workspace_path=str(workspace), branch_name=branch, has_unread_reply=False)
    if pid != os.getpid():  # that process did not exist yet when the card was claimed
        await tx.sql.run("UPDATE attempts SET worker_pid = $2 WHERE id = $1", card.attempt, pid)
    await tx.add_event(card, EventKind.SPAWNED, {"pid": pid}, card.attempt)
    tx.sql.notify_on_commit = False  # this event is not worth waking every machine
    return await briefing.build(replace(tx, actor=Actor.owner_of(card, tx.actor.name)), card)


async def _prepare_run(services: Services, worker_briefing: Briefing) -> RunSpec:
    """Store the card's files for its worker, and return the spec of the worker's run."""
    card, profile = worker_briefing.card, worker_briefing.card.assignee or ""
    worker_briefing = replace(worker_briefing, paths=await _store_attachments(services, card, worker_briefing.files))
    skills = json.loads(card.skills)
    if worker_briefing.is_plan_summary or profile == services.profile.settings.kanban.orchestrator_profile.lower():
        skills = dict.fromkeys([ORCHESTRATOR_SKILL, *skills])
    return RunSpec(
        source=SourceKind.CARD,
        caller=card.caller,
        prompt=User(worker_briefing.text),
        about=card.id,
        profile=profile,
        model=ModelChoice(card.model_override or ""),
        extra_toolsets=("kanban",),
        withheld=("clarify",),
        skills=tuple(skills),
        instructions=WORKER_INSTRUCTIONS + (_TENANT.format(card.tenant) if card.tenant else ""),
        workspace=card.workspace_path or "",
        readable=tuple(filter(None, map(scratch_workspace, worker_briefing.predecessors))),
        env=tuple(_variables(card, services.get(BoardService).store.location).items()),
        attended=False,
    )


def _enqueue_worker(services: Services, tx: Tx, card: Card, spec: RunSpec, host: Host) -> None:
    """Queue the run. If a planned stop interrupted this card's last worker, continue in that worker's session."""
    query = "DELETE FROM card_sessions WHERE card = ? AND profile = ? RETURNING session"
    session = tx.value(query, card.id, spec.profile)
    if session and sessions.get(tx, session).audience == card.readers:  # the card may have been shared since
        spec = replace(spec, prompt=replace(spec.prompt, preface=_RESUMED))
    else:
        session = sessions.create(tx, card.owner, card.readers)
    run = services.get(RunQueue).enqueue(tx, session, spec, host=host)
    row = (run, card.board, card.id, card.attempt)
    tx.run("INSERT INTO card_workers (run, board, card, attempt) VALUES (?, ?, ?, ?)", *row)
    if host == services.host:
        services.get(CardSource).activity[run].card = card


async def _store_attachments(services: Services, card: Card, files: list[Attachment]) -> dict[int, str]:
    """Store attachments as received files of the card's audience, and return the worker's path to each by its id."""
    if not files:
        return {}
    board, profile = Board(services.get(BoardService).store, card.board), services.profiles.get(card.assignee or "")
    machine = await services.get(Terminals).files(profile, card.caller, card.readers, card.workspace_path or "")
    paths = {}
    for file in files:
        path = stored_files.received_folder(profile, card.readers, file.card) / file.filename
        paths[file.id] = await stored_files.save(
            profile, machine, path, await board.read(attachments.read_content, file)
        )
    return paths


def _variables(card: Card, database: str) -> Mapping[str, str]:
    """Return the environment variables for the worker's commands, under both Talaria's and Hermes's names."""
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
