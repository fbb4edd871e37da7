"""Makes a model's tool calls: each is validated, judged, marked as started, run, and its result stored."""

import asyncio
import logging
from dataclasses import replace
from itertools import takewhile
from typing import Any

from core.agent.transcript import Started
from core.agent.turn import Turn
from core.approvals.approvals import Approvals
from core.chat.vocabulary import Post
from core.models.messages import Assistant, ToolCall, ToolResult, User
from core.refusal import Refusal
from core.runs.run import Wait
from core.runs.source import source_of
from core.storage.sqlite import StorageFailure, Tx
from core.text import Phrase, code
from core.tools.kit import Kit, described, unwrapped
from core.tools.overflow import fitted
from core.tools.tool import Effect, Output, Tool, ToolContext

log = logging.getLogger(__name__)

MOST_AT_ONCE = 8
_UNKNOWN = "Interrupted, outcome unknown: the gateway stopped during this call. Check before you repeat it."


async def make_open_calls(turn: Turn, kit: Kit) -> Output | None:
    """Returns the output that ends the run, if one does."""
    calls, started = _open_calls(turn)
    while calls:
        if calls[0].call.id in started:
            await _report_unknown(turn, calls.pop(0).call)
            continue
        readers = takewhile(lambda ctx: ctx.call.id not in started and _only_reads(kit, ctx.call), calls[:MOST_AT_ONCE])
        batch = list(readers) or calls[:1]
        del calls[: len(batch)]
        if final := await _make_together(turn, kit, batch):
            return final
    return None


def _open_calls(turn: Turn) -> tuple[list[ToolContext], set[str]]:
    """The last answer's calls that have no result, and the ids of those that were begun."""
    started, done, answer = set[str](), set[str](), None
    for entry in reversed(turn.entries):
        if isinstance(entry, Assistant | User):
            answer = entry
            break
        (started if isinstance(entry, Started) else done).add(entry.call_id)
    calls = enumerate(answer.calls if isinstance(answer, Assistant) else ())
    key = f"{turn.run.id}:{turn.step}"
    return [ToolContext(turn, call, f"{key}:{index}") for index, call in calls if call.id not in done], started


def _only_reads(kit: Kit, call: ToolCall) -> bool:
    tool = kit.ready(unwrapped(call).name)
    return tool is not None and tool.effect is Effect.READ_ONLY and tool.risk is None


async def _make_together(turn: Turn, kit: Kit, batch: list[ToolContext]) -> Output | None:
    """Results are stored in the order of the calls, each as soon as its turn has come."""
    tasks = [asyncio.create_task(_make(replace(ctx, call=unwrapped(ctx.call)), kit)) for ctx in batch]
    try:
        for ctx, task in zip(batch, tasks, strict=True):
            output = await task
            await turn.record(
                result := ToolResult(ctx.call.id, ctx.call.name, output.text, output.images, output.failed)
            )
            turn.watcher.tool_ended(unwrapped(ctx.call), result)
            if output.final:
                return output
        return None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _make(ctx: ToolContext, kit: Kit) -> Output:
    turn, call = ctx.turn, ctx.call
    try:
        tool = await kit.get(call.name)
        arguments = _parse(kit, tool, call)
        if risk := await tool.risk_of(ctx, arguments):
            ctx = replace(ctx, approved=await turn.services.get(Approvals).clear(ctx, risk))
        if tool.effect is Effect.UNREPEATABLE:
            await turn.record(Started(call.id))
        turn.watcher.tool_started(call)
        output = await tool.function(ctx, **arguments)
    except (Wait, StorageFailure):
        raise
    except Refusal as refusal:
        return Output(await fitted(ctx, str(refusal)), failed=True)
    except Exception as error:
        log.exception("The tool %s failed", call.name)
        return Output(f"The tool failed: {type(error).__name__}: {error}", failed=True)
    output = Output(output) if isinstance(output, str) else output
    return output if tool.uncut or output.final else replace(output, text=await fitted(ctx, output.text))


def _parse(kit: Kit, tool: Tool, call: ToolCall) -> dict[str, Any]:
    try:
        return tool.parse(call.arguments)
    except Refusal as refusal:
        if tool.name in kit.rare:  # the model may have guessed, and this saves it a call
            raise Refusal("{fault}\n{schema}", fault=refusal.text, schema=described(tool)) from None
        raise


async def _report_unknown(turn: Turn, call: ToolCall) -> None:
    notice = Phrase(
        "The gateway stopped during a {tool} call. Its outcome is unknown, and it was not repeated.",
        tool=code(unwrapped(call).name),
    )

    def report(tx: Tx) -> None:
        turn.append(tx, ToolResult(call.id, call.name, _UNKNOWN, failed=True))
        source_of(turn.services, turn.run).tell(tx, turn.run, Post(notice))

    await turn.write(report)
