"""Runs a model's tool calls. Each is validated, authorized, marked as started and run, and its result is stored."""

import asyncio
import logging
from dataclasses import replace
from typing import Any

from core.base.errors import UserError
from core.base.faults import is_host_fault
from core.base.text import Phrase, code
from core.models.messages import Assistant, ToolCall, ToolResult, User
from core.platforms.types import Post
from core.runs.execution import Execution
from core.runs.run import SuspendRun
from core.runs.source import source_of
from core.sessions.transcript import CallStarted
from core.storage.sqlite import StorageError, Tx
from core.tools.tool import Effect, Output, Tool, ToolContext
from core.tools.turn_tools import TurnTools, format_schema, unwrap_call

log = logging.getLogger(__name__)

MAX_PARALLEL_CALLS = 8
_HOLDS_SECRET = "Not run: the arguments held one of the gateway's secrets. Leave it out, or refer to it by its name."
_CUT_SHORT = "The call was cut short, and may have done part of its work. Check before you repeat it."
_OUTCOME_UNKNOWN = "Interrupted, outcome unknown: the gateway stopped during this call. Check before you repeat it."


async def run_pending_calls(execution: Execution, tools: TurnTools) -> Output | None:
    """Run the last answer's calls that have no result yet, with consecutive read-only calls in parallel.

    Returns the output that ends the run, if a call produces one.
    """
    calls, started = _pending_calls(execution)
    while calls:
        if calls[0].call.id in started:
            await _report_interrupted(execution, calls.pop(0).call)
            continue
        batch = await _next_batch(tools, calls[:MAX_PARALLEL_CALLS], started)
        del calls[: len(batch)]
        if final := await _run_in_parallel(execution, tools, batch):
            return final
    return None


def _pending_calls(execution: Execution) -> tuple[list[ToolContext], set[str]]:
    """Return the last answer's calls that have no result, and the ids of the calls that are marked as started."""
    started: set[str] = set()
    done: set[str] = set()
    calls: tuple[ToolCall, ...] = ()
    for entry in reversed(execution.entries):
        if isinstance(entry, User):
            break
        if isinstance(entry, Assistant):
            calls = entry.calls
            break
        if isinstance(entry, CallStarted):
            started.add(entry.call_id)
        else:
            done.add(entry.call_id)
    key = f"{execution.run.id}:{execution.step}"
    pending = [
        ToolContext(execution, call, f"{key}:{index}") for index, call in enumerate(calls) if call.id not in done
    ]
    return pending, started


async def _next_batch(tools: TurnTools, calls: list[ToolContext], started: set[str]) -> list[ToolContext]:
    """Return the leading calls that can run together, or else the first one."""
    if len(calls) > 1:
        for count, ctx in enumerate(calls):
            if ctx.call.id in started or not await _only_reads(tools, replace(ctx, call=unwrap_call(ctx.call))):
                return calls[: max(count, 1)]
    return calls


async def _only_reads(tools: TurnTools, ctx: ToolContext) -> bool:
    """Whether the call is read-only and needs no approval, which would suspend the run."""
    try:
        tool = await tools.get_known(ctx.call.name)
        if tool is None or tool.effect is not Effect.READ_ONLY:
            return False
        return tool.risk is None or await tool.risk_of(ctx, tool.parse(ctx.call.arguments)) is None
    except Exception:  # running the call alone reports the failure
        return False


async def _run_in_parallel(execution: Execution, tools: TurnTools, batch: list[ToolContext]) -> Output | None:
    """Run the calls together. Each result is stored as soon as those of all earlier calls are."""
    tasks = [asyncio.create_task(_run_call(replace(ctx, call=unwrap_call(ctx.call)), tools)) for ctx in batch]
    try:
        for ctx, task in zip(batch, tasks, strict=True):
            output = await task
            result = ToolResult(ctx.call.id, ctx.call.name, output.text, output.images, output.failed)
            await execution.record(result)
            execution.observer.on_tool_end(unwrap_call(ctx.call), result)
            if output.final:
                return output
        return None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _run_call(ctx: ToolContext, tools: TurnTools) -> Output:
    """Run one call. A failure becomes a failed output for the model to read."""
    from core.approvals.approvals import Approvals
    from core.tools.images import fit_output_images
    from core.tools.truncation import truncate_output

    execution, call = ctx.execution, ctx.call
    if call.is_masked:
        return Output(_HOLDS_SECRET, failed=True)
    has_started = False  # an unrepeatable call has begun
    try:
        tool = await tools.get(call.name)
        arguments = _parse_arguments(tools, tool, call)
        if risk := await tool.risk_of(ctx, arguments):
            ctx = replace(ctx, rights=await execution.services.get(Approvals).authorize(ctx, risk))
        if tool.effect is Effect.UNREPEATABLE:
            await execution.record(CallStarted(call.id))  # so that it is not repeated after a crash
            has_started = True
        execution.observer.on_tool_start(call)
        output = await tool.function(ctx, **arguments)
        output = Output(output) if isinstance(output, str) else await fit_output_images(ctx, output)
    except SuspendRun:
        raise
    except StorageError as error:
        if not has_started:
            raise  # the run resumes, and makes the call again
        return Output(f"{_CUT_SHORT} {error}", failed=True)
    except UserError as error:
        return Output(await truncate_output(ctx, str(error)), failed=True)
    except Exception as error:
        if is_host_fault(error) and not has_started:
            raise
        log.exception("The tool %s failed", call.name)
        return Output(f"The tool failed: {type(error).__name__}: {error}", failed=True)
    if tool.limits_own_output or output.final:
        return output
    return replace(output, text=await truncate_output(ctx, output.text))


def _parse_arguments(tools: TurnTools, tool: Tool, call: ToolCall) -> dict[str, Any]:
    try:
        return tool.parse(call.arguments)
    except UserError as error:
        if tool.name in (*tools.deferred, *tools.shortened):  # the model may not have seen the schema, so include it
            raise UserError("{fault}\n{schema}", fault=error.text, schema=format_schema(tool.spec)) from None
        raise


async def _report_interrupted(execution: Execution, call: ToolCall) -> None:
    """Tell the model and the run's source that a crash interrupted an unrepeatable call."""
    notice = Phrase(
        "The gateway stopped during a {tool} call. Its outcome is unknown, and it was not repeated.",
        tool=code(unwrap_call(call).name),
    )

    def report(tx: Tx) -> None:
        execution.append(tx, ToolResult(call.id, call.name, _OUTCOME_UNKNOWN, failed=True))
        source_of(execution.services, execution.run).notify(tx, execution.run, Post(notice))

    await execution.write(report)
