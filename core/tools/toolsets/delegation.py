"""Handing work to subagents."""

import json
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from core.delegation import batches, results
from core.delegation.batches import Batch
from core.delegation.subagents import SubagentSource
from core.delegation.tasks import Role, Task, work_for
from core.refusal import Refusal
from core.runs.queue import RunQueue
from core.runs.run import Wait
from core.settings.section import Names
from core.storage.sqlite import StorageFailure, Tx
from core.tools.tool import Effect, Output, ToolContext, tool

MOST_TASKS = 100

_TEXT = {"type": "string"}
_TASK = {"goal": _TEXT, "context": _TEXT, "toolsets": {"type": "array", "items": _TEXT}, "role": _TEXT}
Tasks = Annotated[
    list[Task] | None,
    BeforeValidator(lambda given: json.loads(given) if isinstance(given, str) else given),
    WithJsonSchema({"type": "array", "items": {"type": "object", "properties": _TASK}}),
]


@tool(
    toolset="delegation",
    effect=Effect.REPEATABLE,
    offered=lambda turn: turn.profile.settings.delegation.max_spawn_depth > 0,
    uncut=True,
)
async def delegate_task(
    ctx: ToolContext,
    goal: str = "",
    context: str | None = None,
    tasks: Tasks = None,
    toolsets: Names | None = None,
    role: Role | None = None,
    background: SkipJsonSchema[Any] = None,
    max_iterations: SkipJsonSchema[Any] = None,
) -> Output:
    """Give a goal, or parallel tasks, to subagents. They know only goal and context, and return a summary."""
    db, own_batch = ctx.turn.services.db, partial(batches.of_child, run_id=ctx.turn.run.id)
    made, own = await db.read(lambda tx: (batches.made_by(tx, ctx.key), own_batch(tx)))
    if made:
        return await _follow(ctx, made)
    shared = {"context": context, "toolsets": toolsets, "role": role}
    wanted = [
        task.model_copy(update={key: getattr(task, key) or value for key, value in shared.items()})
        for task in tasks or [Task(goal=goal)]
    ]
    try:
        return await _dispatch(ctx, wanted, depth=own.depth + 1 if own else 1)
    except StorageFailure:
        raise
    except Refusal as refusal:
        return Output(json.dumps({"error": str(refusal)}, ensure_ascii=False), failed=True)


async def _dispatch(ctx: ToolContext, tasks: list[Task], depth: int) -> Output:
    turn, source = ctx.turn, ctx.turn.services.get(SubagentSource)
    assert isinstance(source, SubagentSource)
    if not all(task.goal.strip() for task in tasks):
        raise Refusal("Give a goal, or tasks that each have one.")
    if len(tasks) > MOST_TASKS:
        raise Refusal("One call takes at most {count} tasks.", count=MOST_TASKS)
    if depth > turn.profile.settings.delegation.max_spawn_depth:
        raise Refusal("You are at the depth limit, so do the work yourself.")
    works, room = [work_for(turn, task, depth) for task in tasks], results.room_for_each(turn, len(tasks))

    def start(tx: Tx, *, background: bool) -> Batch:
        batch = batches.start(tx, turn, ctx.key, works, depth=depth, room=room, background=background)
        source.began(tx, batch)
        return batch

    def start_in_background(tx: Tx) -> Batch | None:
        return start(tx, background=True) if batches.has_background_slot(tx, turn) else None

    if batches.is_followed(turn) and (batch := await turn.write(start_in_background)):
        return await _follow(ctx, batch)
    raise Wait(partial(start, background=False))


async def _follow(ctx: ToolContext, batch: Batch) -> Output:
    services = ctx.turn.services
    if batch.background:
        goals = await services.db.read(partial(batches.task_titles, batch=batch))
        receipt = {"status": "dispatched", "mode": "background", "count": len(goals), "delegation_id": batch.id}
        note = "The results will start a new turn. Do not wait, or do their work."
        return Output(json.dumps(receipt | {"goals": goals, "note": note}, ensure_ascii=False))
    if batch.ended_at:
        return Output(await services.db.read(partial(batches.results, batch=batch)))

    def go_on_waiting(tx: Tx) -> None:
        if batches.has_ended(tx, batch):
            services.get(RunQueue).wake(tx, batch.parent)

    raise Wait(go_on_waiting)
