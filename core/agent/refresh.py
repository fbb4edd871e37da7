"""Brings an execution's copy of its transcript up to date between steps."""

from core.runs import rows
from core.runs.execution import Execution
from core.runs.run import Outcome, RunResult, RunState
from core.runs.runner import Runner
from core.sessions import transcript
from core.storage.sqlite import Tx


async def refresh_transcript(execution: Execution) -> None:
    """Load a compression that has finished, and append what the same caller has said since the last step.

    Other people's messages stay queued, because this run would act on them with its own caller's role.
    """
    session = execution.session.id

    def refresh(tx: Tx) -> None:
        if (version := transcript.context_version(tx, session)) != execution.transcript_version:
            execution.transcript_version, execution.entries = version, transcript.load(tx, session)
        for run in rows.list_open(tx, session):
            joins = run.spec.joins or run.spec.follows == execution.run.id
            if run.state is RunState.QUEUED and joins and run.spec.caller == execution.caller:
                execution.append(tx, run.spec.prompt)
                execution.services.get(Runner).end(tx, run.id, RunResult(Outcome.JOINED))

    if not execution.is_fresh:
        await execution.write(refresh)
    execution.is_fresh = False  # a compression may finish before the next step
