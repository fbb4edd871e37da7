"""The subagents of one call: starting them, and what comes back when the last has ended."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from core.base.text import truncate_line
from core.runs import rows
from core.runs.queue import Pool, RunQueue
from core.runs.run import Run, RunSpec, SourceKind
from core.sessions import sessions
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.runs.execution import Execution

# Each batch in the background ends in a fresh turn, with fresh steps, which may start another.
MAX_CHAINED_BATCHES = 10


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


def for_call(tx: Tx, call: str) -> Batch | None:
    row = tx.one("SELECT * FROM batches WHERE call = ?", call)
    return Batch(**row) if row else None


def of_child(tx: Tx, run_id: int) -> Batch | None:
    row = tx.one("SELECT batches.* FROM children JOIN batches ON id = batch WHERE run = ?", run_id)
    return Batch(**row) if row else None


def has_ended(tx: Tx, batch: Batch) -> bool:
    return bool(tx.value("SELECT ended_at FROM batches WHERE id = ?", batch.id))


def task_titles(tx: Tx, batch: Batch) -> list[str]:
    return [title for (title,) in tx.all("SELECT title FROM children WHERE batch = ? ORDER BY position", batch.id)]


def can_run_in_background(execution: Execution) -> bool:
    """Only a conversation that someone is following has a later turn to give the results to."""
    return (
        execution.spec.source is SourceKind.CHAT
        and execution.spec.attended
        and not execution.session.options.get("one_shot")
    )


def has_background_capacity(tx: Tx, execution: Execution) -> bool:
    in_flight = tx.value(
        "SELECT count(*) FROM batches WHERE person = ? AND ended_at IS NULL AND background", execution.caller.id
    )
    chain = tx.value(
        "SELECT count(*) FROM runs WHERE session = ? AND root = ?", execution.session.id, execution.run.root
    )
    return bool(in_flight < execution.profile.settings.delegation.background_limit and chain < MAX_CHAINED_BATCHES)


def start(
    tx: Tx, execution: Execution, call: str, specs: Sequence[RunSpec], *, depth: int, room: int, background: bool
) -> Batch:
    settings, mask = execution.profile.settings.delegation, execution.services.secrets.mask
    row = tx.one(
        "INSERT INTO batches (call, parent, person, depth, background, room, timeout, created_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING *",
        *(call, execution.run.id, execution.caller.id, depth, background, room, settings.child_timeout, time.time()),
    )
    assert row is not None
    batch = Batch(**row)
    pool = Pool(f"batch:{batch.id}", settings.max_concurrent_children)
    shell = {
        key: value for key, value in sessions.get(tx, execution.session.id).options.items() if key.startswith("shell ")
    }
    for position, spec in enumerate(specs):
        session = sessions.create(tx, execution.caller.id, direct=execution.is_private, parent=execution.session.id)
        sessions.set_options(tx, session, **shell)
        named = replace(spec, about=f"{batch.id}:{position}")
        run = execution.services.get(RunQueue).enqueue(tx, session, named, parent=execution.run, pool=pool)
        title = truncate_line(mask(spec.prompt.text).partition("\n\n")[0])
        tx.run("INSERT INTO children (run, batch, position, title) VALUES (?, ?, ?, ?)", run, batch.id, position, title)
    return batch


def results(tx: Tx, batch: Batch) -> str:
    stored = tx.all("SELECT position, result FROM children WHERE batch = ? ORDER BY position", batch.id)
    each = [{"task_index": position, **json.loads(result)} for position, result in stored]
    seconds = round((batch.ended_at or time.time()) - batch.created_at, 2)
    return json.dumps({"results": each, "total_duration_seconds": seconds}, ensure_ascii=False)
