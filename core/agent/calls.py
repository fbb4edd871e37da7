"""Makes a model's tool calls: each is validated, judged, marked as started, run, and its result stored."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from core.agent.transcript import Started
from core.agent.turn import Turn
from core.chat.vocabulary import Post
from core.models.messages import Assistant, ToolCall, ToolResult, User
from core.refusal import Refusal
from core.runs.runner import Wait
from core.storage.sqlite import StorageFailure, Tx
from core.text import Phrase, code
from core.tools.tool import Effect, Output, Tool, ToolContext

log = logging.getLogger(__name__)

_UNKNOWN = "Interrupted, outcome unknown: the gateway stopped during this call. Check before you repeat it."


async def make_open_calls(turn: Turn, tools: Mapping[str, Tool]) -> Output | None:
    """Returns the output that ends the run, if one does."""
    started, done, answer = set(), set(), None
    for entry in reversed(turn.entries):
        if isinstance(entry, Assistant | User):
            answer = entry
            break
        (started if isinstance(entry, Started) else done).add(entry.call_id)
    for index, call in enumerate(answer.calls if isinstance(answer, Assistant) else ()):
        if call.id in done:
            continue
        if call.id in started:
            await _report_unknown(turn, call)
            continue
        output = await _make(ToolContext(turn, call, f"{turn.run.id}:{turn.step}:{index}"), tools)
        await turn.record(result := ToolResult(call.id, call.name, output.text, output.images, output.failed))
        turn.watcher.tool_ended(call, result)
        if output.final:
            return output
    return None


async def _make(ctx: ToolContext, tools: Mapping[str, Tool]) -> Output:
    turn, call = ctx.turn, ctx.call
    try:
        if not (tool := tools.get(call.name)):
            raise Refusal("There is no tool named {name}.", name=call.name)
        arguments = tool.parse(call.arguments)
        if risk := await tool.risk_of(ctx, arguments):
            ctx = replace(ctx, approved=await turn.services.approvals.clear(ctx, risk))
        if tool.effect is Effect.UNREPEATABLE:
            await turn.record(Started(call.id))
        turn.watcher.tool_started(call)
        output = await tool.function(ctx, **arguments)
    except (Wait, StorageFailure):
        raise
    except Refusal as refusal:
        return Output(str(refusal), failed=True)
    except Exception as error:
        log.exception("The tool %s failed", call.name)
        return Output(f"The tool failed: {type(error).__name__}: {error}", failed=True)
    return Output(output) if isinstance(output, str) else output


async def _report_unknown(turn: Turn, call: ToolCall) -> None:
    notice = Phrase(
        "The gateway stopped during a {tool} call. Its outcome is unknown, and it was not repeated.",
        tool=code(call.name),
    )

    def report(tx: Tx) -> None:
        turn.append(tx, ToolResult(call.id, call.name, _UNKNOWN, failed=True))
        turn.source.tell(tx, turn.run, Post(notice))

    await turn.write(report)
