"""The subagents of one call: starting them, and what comes back when the last has ended."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from core.chat import sessions
from core.runs import rows
from core.runs.queue import Pool, RunQueue
from core.runs.run import Run, SourceKind, Work
from core.storage.sqlite import Tx
from core.text import excerpt

if TYPE_CHECKING:
    from core.agent.turn import Turn

# Each batch in the background ends in a fresh turn, with fresh steps, which may start another.
MOST_IN_A_CHAIN = 10


class ChildStatus(StrEnum):
    """How a subagent ended."""

    COMPLETED = "completed"
    FAILED = "failed"  # it ended with no summary
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"
    ERROR = "error"


@dataclass(frozen=True)
class Batch:
    id: int
    call: str
    parent: int
    person: str
    depth: int
    background: bool
    room: int
    timeout: float | None
    beats: int
    created_at: float
    ended_at: float | None

    def parent_run(self, tx: Tx) -> Run:
        run = rows.get(tx, self.parent)
        assert run is not None
        return run


def made_by(tx: Tx, call: str) -> Batch | None:
    row = tx.one("SELECT * FROM batches WHERE call = ?", call)
    return Batch(**row) if row else None


def of_child(tx: Tx, run_id: int) -> Batch | None:
    row = tx.one("SELECT batches.* FROM children JOIN batches ON id = batch WHERE run = ?", run_id)
    return Batch(**row) if row else None


def has_ended(tx: Tx, batch: Batch) -> bool:
    return bool(tx.value("SELECT ended_at FROM batches WHERE id = ?", batch.id))


def task_titles(tx: Tx, batch: Batch) -> list[str]:
    return [title for (title,) in tx.all("SELECT title FROM children WHERE batch = ? ORDER BY position", batch.id)]


def is_followed(turn: Turn) -> bool:
    """Only a conversation that someone is following has a later turn to give the results to."""
    return turn.work.source is SourceKind.CHAT and turn.work.attended and not turn.session.options.get("one_shot")


def has_background_slot(tx: Tx, turn: Turn) -> bool:
    in_flight = tx.value(
        "SELECT count(*) FROM batches WHERE person = ? AND ended_at IS NULL AND background", turn.caller.id
    )
    chain = tx.value("SELECT count(*) FROM runs WHERE session = ? AND root = ?", turn.session.id, turn.run.root)
    return bool(in_flight < turn.profile.settings.delegation.background_limit and chain < MOST_IN_A_CHAIN)


def start(tx: Tx, turn: Turn, call: str, works: Sequence[Work], *, depth: int, room: int, background: bool) -> Batch:
    settings, mask = turn.profile.settings.delegation, turn.services.secrets.mask
    row = tx.one(
        "INSERT INTO batches (call, parent, person, depth, background, room, timeout, created_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING *",
        *(call, turn.run.id, turn.caller.id, depth, background, room, settings.child_timeout, time.time()),
    )
    assert row is not None
    batch = Batch(**row)
    pool = Pool(f"batch:{batch.id}", settings.max_concurrent_children)
    shell = {key: value for key, value in sessions.get(tx, turn.session.id).options.items() if key.startswith("shell ")}
    for position, work in enumerate(works):
        session = sessions.create(tx, turn.caller.id, direct=turn.in_private, parent=turn.session.id)
        sessions.set_options(tx, session, **shell)
        named = replace(work, about=f"{batch.id}:{position}")
        run = turn.services.get(RunQueue).enqueue(tx, session, named, parent=turn.run, pool=pool)
        title = excerpt(mask(work.prompt.text).partition("\n\n")[0])
        tx.run("INSERT INTO children (run, batch, position, title) VALUES (?, ?, ?, ?)", run, batch.id, position, title)
    return batch


def results(tx: Tx, batch: Batch) -> str:
    stored = tx.all("SELECT position, result FROM children WHERE batch = ? ORDER BY position", batch.id)
    each = [{"task_index": position, **json.loads(result)} for position, result in stored]
    seconds = round((batch.ended_at or time.time()) - batch.created_at, 2)
    return json.dumps({"results": each, "total_duration_seconds": seconds}, ensure_ascii=False)
