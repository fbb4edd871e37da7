"""The agent: ask the model, make its calls, and repeat. Its whole state is the transcript."""

from core.agent import calls
from core.agent.compression.compressor import Compressor
from core.agent.prompt import Prompt
from core.agent.refresh import refresh_transcript
from core.agent.turn import Turn
from core.models.messages import Assistant, User
from core.runs.run import NOTHING_TO_SUM_UP, Ending, Outcome, Run
from core.runs.source import source_of
from core.services import Services
from core.tools.toolbox import Toolbox

_SUM_UP = "You have used all your steps. Call no more tools: say what is done and what is left."


async def work_on(services: Services, run: Run) -> Ending:
    turn = await Turn.load(services, run)
    turn.watcher = await source_of(turn.services, turn.run).watch(turn)
    own_limit = run.work.idle_seconds
    try:
        async with turn.patience.limit(turn.profile.settings.agent.gateway_timeout if own_limit is None else own_limit):
            return await _converse(turn)
    finally:
        turn.watcher.close()
        turn.entries = []  # the turn and its watcher hold each other, and would keep these until a collection


async def _converse(turn: Turn) -> Ending:
    kit = await turn.services.get(Toolbox).kit(turn)
    prompt = Prompt(turn, kit)
    most_steps = turn.work.max_steps or turn.profile.settings.agent.max_turns
    while True:
        if final := await calls.make_open_calls(turn, kit):
            return Ending(Outcome.DONE, Assistant(final.text))
        await refresh_transcript(turn)
        if is_last := turn.step >= most_steps:
            await turn.record(User("", preface=_SUM_UP))
        answer = await turn.services.get(Compressor).ask(turn, prompt)
        if is_last:
            return Ending(Outcome.OUT_OF_STEPS, Assistant(answer.text or NOTHING_TO_SUM_UP, usage=answer.usage))
        if answer.calls:
            await turn.record_remark(answer)
        elif objection := await source_of(turn.services, turn.run).review(turn, answer):
            await turn.record_remark(answer, User("", preface=objection))
        else:
            return Ending(Outcome.DONE, answer)
