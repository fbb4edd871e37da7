"""Starts batches of subagents and collects their results. A batch is the subagents of one tool call."""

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

# A background batch ends by starting a new turn, which has a new step limit and may start another batch. This limits
# the length of that chain.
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
    """A row of the `batches` table, whose columns are explained in the schema."""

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
    """Whether results can come back in a later turn. That needs a conversation that someone follows."""
    return (
        execution.spec.source is SourceKind.CHAT
        and execution.spec.attended
        and not execution.session.options.get("one_shot")
    )


def has_background_capacity(tx: Tx, execution: Execution) -> bool:
    """Whether the caller may start another background batch."""
    in_flight = tx.value(
        "SELECT count(*) FROM batches WHERE person = ? AND ended_at IS NULL AND background", execution.caller.id
    )
    return in_flight < execution.profile.settings.delegation.background_limit and may_extend_chain(tx, execution.run)


def may_extend_chain(tx: Tx, run: Run) -> bool:
    """Whether work that this run leaves in the background may start yet another turn."""
    chain: int = tx.value("SELECT count(*) FROM runs WHERE session = ? AND root = ?", run.session, run.root)
    return chain < MAX_CHAINED_BATCHES


def start(
    tx: Tx, execution: Execution, call: str, specs: Sequence[RunSpec], *, depth: int, room: int, background: bool
) -> Batch:
    """Store a batch and queue a run for each subagent. `room` is the length limit of each summary."""
    settings, mask = execution.profile.settings.delegation, execution.services.secrets.mask
    row = tx.one(
        "INSERT INTO batches (call, parent, person, depth, background, room, timeout, created_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING *",
        call,
        execution.run.id,
        execution.caller.id,
        depth,
        background,
        room,
        settings.child_timeout,
        time.time(),
    )
    assert row is not None
    batch = Batch(**row)
    pool = Pool(f"batch:{batch.id}", settings.max_concurrent_children)
    shell_state = {
        key: value for key, value in sessions.get(tx, execution.session.id).options.items() if key.startswith("shell ")
    }
    for position, spec in enumerate(specs):
        session = sessions.create(tx, execution.caller.id, execution.audience, parent=execution.session.id)
        sessions.set_options(tx, session, **shell_state)
        child_spec = replace(spec, about=f"{batch.id}:{position}")
        run = execution.services.get(RunQueue).enqueue(tx, session, child_spec, parent=execution.run, pool=pool)
        title = truncate_line(mask(spec.prompt.text).partition("\n\n")[0])
        tx.run("INSERT INTO children (run, batch, position, title) VALUES (?, ?, ?, ?)", run, batch.id, position, title)
    return batch


def results(tx: Tx, batch: Batch) -> str:
    """Return the JSON that the parent's model receives for a finished batch."""
    stored = tx.all("SELECT position, result FROM children WHERE batch = ? ORDER BY position", batch.id)
    task_results = [{"task_index": position, **json.loads(result)} for position, result in stored]
    seconds = round((batch.ended_at or time.time()) - batch.created_at, 2)
    return json.dumps({"results": task_results, "total_duration_seconds": seconds}, ensure_ascii=False)
