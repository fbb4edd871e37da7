"""The `delegate_task` tool, which hands tasks to subagents."""

import json
from functools import partial
from typing import Annotated, Any

from pydantic import WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from core.base.errors import UserError
from core.builtin.tools import conditions
from core.delegation import batches, results
from core.delegation.batches import Batch
from core.delegation.subagents import SubagentSource
from core.delegation.tasks import SubagentRole, Task, run_spec_for
from core.runs.queue import RunQueue
from core.runs.run import SuspendRun
from core.settings.section import NameList
from core.storage.sqlite import StorageError, Tx
from core.tools.tool import Effect, Output, ToolContext, tool

MAX_TASKS = 100

_TEXT = {"type": "string"}
_TASK = {"goal": _TEXT, "context": _TEXT}
TaskList = Annotated[
    list[Task] | None,
    WithJsonSchema({"type": "array", "items": {"type": "object", "properties": _TASK}}),
]


@tool(
    toolset="delegation",
    effect=Effect.REPEATABLE,
    available_if=conditions.can_delegate,
    limits_own_output=True,
    rare_options=("toolsets", "role"),
)
async def delegate_task(
    ctx: ToolContext,
    goal: str = "",
    context: str | None = None,
    tasks: TaskList = None,
    toolsets: NameList | None = None,
    role: SubagentRole | None = None,
    background: SkipJsonSchema[Any] = None,
    max_iterations: SkipJsonSchema[Any] = None,
) -> Output:
    """Give a goal, or parallel tasks, to subagents. They know only goal and context, and return a summary.

    Each of the tasks can have its own toolsets and role too.
    """
    db, find_parent_batch = ctx.execution.services.db, partial(batches.of_child, run_id=ctx.execution.run.id)
    existing, parent_batch = await db.read(lambda tx: (batches.for_call(tx, ctx.key), find_parent_batch(tx)))
    if existing:  # the call is being repeated after a wait or a restart
        return await _report_or_wait(ctx, existing)
    defaults = {"context": context, "toolsets": toolsets, "role": role}
    requested = [
        task.model_copy(update={key: getattr(task, key) or value for key, value in defaults.items()})
        for task in tasks or [Task(goal=goal)]
    ]
    try:
        return await _start_batch(ctx, requested, depth=parent_batch.depth + 1 if parent_batch else 1)
    except StorageError:
        raise
    except UserError as error:
        return Output(json.dumps({"error": str(error)}, ensure_ascii=False), failed=True)


async def _start_batch(ctx: ToolContext, tasks: list[Task], depth: int) -> Output:
    execution, source = ctx.execution, ctx.execution.services.get(SubagentSource)
    if not all(task.goal.strip() for task in tasks):
        raise UserError("Give a goal, or tasks that each have one.")
    if len(tasks) > MAX_TASKS:
        raise UserError("One call takes at most {count} tasks.", count=MAX_TASKS)
    if depth > execution.profile.settings.delegation.max_spawn_depth:
        raise UserError("You are at the depth limit, so do the work yourself.")
    specs = [run_spec_for(execution, task, depth) for task in tasks]
    summary_limit = results.summary_limit(execution, len(tasks))

    def start(tx: Tx, *, background: bool) -> Batch:
        batch = batches.start(tx, execution, ctx.key, specs, depth=depth, room=summary_limit, background=background)
        source.on_batch_started(tx, batch)
        return batch

    def start_in_background(tx: Tx) -> Batch | None:
        return start(tx, background=True) if batches.has_background_capacity(tx, execution) else None

    if batches.can_run_in_background(execution) and (batch := await execution.write(start_in_background)):
        return await _report_or_wait(ctx, batch)
    raise SuspendRun(partial(start, background=False))


async def _report_or_wait(ctx: ToolContext, batch: Batch) -> Output:
    """Return a background batch's receipt or a finished batch's results. Otherwise suspend the run."""
    services = ctx.execution.services
    if batch.background:
        goals = await services.db.read(partial(batches.task_titles, batch=batch))
        receipt = {"status": "dispatched", "mode": "background", "count": len(goals), "delegation_id": batch.id}
        note = "The results will start a new turn. Do not wait, or do their work."
        return Output(json.dumps(receipt | {"goals": goals, "note": note}, ensure_ascii=False))
    if batch.ended_at:
        return Output(await services.db.read(partial(batches.results, batch=batch)))

    def wake_if_ended(tx: Tx) -> None:
        if batches.has_ended(tx, batch):
            services.get(RunQueue).wake(tx, batch.parent)

    raise SuspendRun(wake_if_ended)
