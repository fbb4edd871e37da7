"""The agent loop: ask the model, run its tool calls, and repeat. Its only state is the transcript."""

from collections.abc import Awaitable, Callable

from core.agent import calls
from core.agent.compression.compressor import Compressor
from core.agent.prompt import PromptBuilder
from core.agent.refresh import refresh_transcript
from core.models.messages import Assistant, User
from core.runs.execution import Execution
from core.runs.run import OUT_OF_STEPS_ANSWER, Outcome, Run, RunResult
from core.runs.source import source_of
from core.services import Services
from core.tools.registry import ToolRegistry

_OUT_OF_STEPS_PROMPT = "You have used all your steps. Call no more tools: say what is done and what is left."


Driver = Callable[[Execution], Awaitable[RunResult]]  # `run_steps`, or something that works on a run in its place


async def work_on(services: Services, run: Run, drive: Driver) -> RunResult:
    """Start or resume a run with `drive`, and return its result. Raises `SuspendRun` if the run has to wait."""
    execution = await Execution.load(services, run)
    execution.observer = await source_of(execution.services, execution.run).create_observer(execution)
    idle_seconds = run.spec.idle_seconds
    if idle_seconds is None:
        idle_seconds = execution.profile.settings.agent.gateway_timeout
    try:
        async with execution.idle_timeout.enforce(idle_seconds):
            return await drive(execution)
    finally:
        execution.observer.close()
        # The execution and its observer form a reference cycle, which would keep the entries in memory until garbage
        # collection.
        execution.entries = []


async def run_steps(execution: Execution) -> RunResult:
    tools = await execution.services.get(ToolRegistry).tools_for(execution)
    prompt = PromptBuilder(execution, tools)
    max_steps = execution.spec.max_steps or execution.profile.settings.agent.max_turns
    while True:
        if final := await calls.run_pending_calls(execution, tools):
            return RunResult(Outcome.DONE, Assistant(final.text))
        await refresh_transcript(execution)
        if is_last := execution.step >= max_steps:
            await execution.record(User("", preface=_OUT_OF_STEPS_PROMPT))
        answer = await execution.services.get(Compressor).ask_model(execution, prompt)
        if is_last:
            return RunResult(Outcome.OUT_OF_STEPS, Assistant(answer.text or OUT_OF_STEPS_ANSWER, usage=answer.usage))
        if answer.calls:
            await execution.record_interim_message(answer)
        elif objection := await source_of(execution.services, execution.run).review_answer(execution, answer):
            await execution.record_interim_message(answer, User("", preface=objection))
        else:
            return RunResult(Outcome.DONE, answer)
