"""Brings an execution's copy of its transcript up to date between steps."""

from core.agent import transcript
from core.agent.turn import Turn
from core.runs import rows
from core.runs.run import Ending, Outcome, State
from core.runs.runner import Runner
from core.storage.sqlite import Tx


async def refresh_transcript(turn: Turn) -> None:
    """Load a compression that has finished, and append what the same caller has said since the last step.

    Other people's messages stay queued, because this run would act on them with its own caller's role.
    """
    session = turn.session.id

    def refresh(tx: Tx) -> None:
        if (version := transcript.edition(tx, session)) != turn.edition:
            turn.edition, turn.entries = version, transcript.load(tx, session)
        for run in rows.open_in(tx, session):
            if run.state is State.QUEUED and run.work.joins and run.work.caller == turn.caller:
                turn.append(tx, run.work.prompt)
                turn.services.get(Runner).end(tx, run.id, Ending(Outcome.JOINED))

    if not turn.is_caught_up:
        await turn.write(refresh)
    turn.is_caught_up = False  # a compression may finish before the next step
