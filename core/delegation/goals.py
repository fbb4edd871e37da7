"""`/goal`: one run that continues until a judge model agrees that the goal is met.

If the run ends in any other way, the goal is paused.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from core.base.text import Phrase, Text
from core.chat import turns
from core.chat.source import ChatSource
from core.delegation import judge
from core.models.errors import ModelError
from core.models.messages import Assistant, User
from core.platforms.types import Post
from core.runs.observer import RunObserver
from core.runs.run import Run, RunResult, SourceKind
from core.runs.source import Source, source_of
from core.services import Services
from core.sessions.inbox_event import InboxEvent
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.runs.execution import Execution


@dataclass(frozen=True)
class Goal:
    """A session's goal, and how many of its answers the judge has reviewed."""

    owner: str
    text: str
    turns: int
    met: bool
    run: int | None  # the open run that works on it; None while the goal is paused or met
    is_held: bool  # its run is not queued yet, because its owner has too many queued turns


def get(tx: Tx, session: str) -> Goal | None:
    query = """
        SELECT owner, text, turns, met, runs.id, inbox.hold IS 'turn' FROM goals
        LEFT JOIN inbox ON inbox.id = goals.event
        LEFT JOIN runs ON runs.id = coalesce(goals.run, inbox.run) AND runs.state != 'ended'
        WHERE goals.session = ?
    """
    row = tx.one(query, session)
    return Goal(*row) if row else None


def start(services: Services, tx: Tx, inbox_event: InboxEvent, text: str, prompt: User) -> None:
    """Set the session's goal and start the run that works on it."""
    settings = services.profile.settings
    steps = settings.agent.max_turns * settings.goals.max_turns
    run = turns.start(services, tx, inbox_event, prompt, source=SourceKind.GOAL, max_steps=steps, attended=False)
    held_event = None if run else inbox_event.id
    row = (inbox_event.session(tx), inbox_event.caller.id, services.secrets.mask(text), run, held_event)
    tx.run("REPLACE INTO goals (session, owner, text, run, event) VALUES (?, ?, ?, ?, ?)", *row)


def clear(tx: Tx, session: str) -> None:
    tx.run("DELETE FROM goals WHERE session = ?", session)


def pause(tx: Tx, session: str) -> None:
    tx.run("UPDATE goals SET run = NULL, event = NULL WHERE session = ?", session)


class GoalSource(Source):
    """Shows a run like any turn in its chat, and has the judge review each answer."""

    async def create_observer(self, execution: Execution) -> RunObserver:
        return await self.services.get(ChatSource).create_observer(execution)

    async def review_answer(self, execution: Execution, answer: Assistant) -> str | None:
        return await _review(execution, answer.text)

    def finish(self, tx: Tx, run: Run, result: RunResult) -> None:
        self.services.get(ChatSource).finish(tx, run, result)


async def _review(execution: Execution, report: str) -> str | None:
    """Have the judge review an answer. Return what to tell the model if it must continue, or else None."""
    session, max_turns = execution.session.id, execution.profile.settings.goals.max_turns
    goal = await execution.services.db.read(lambda tx: get(tx, session))
    if goal is None or goal.run != execution.run.id:
        return None
    notice: Text = ""
    try:
        missing = await judge.find_missing(execution, f"Goal: {goal.text}", report)
    except ModelError as error:
        missing, notice = "", Phrase("The goal is paused, because its judge model failed. {cause}", cause=error.text)
    if missing is None:
        notice = Phrase("The goal is met.")
    elif not notice and goal.turns + 1 >= max_turns:
        notice = Phrase(
            "The goal is paused after {count} turns. Continue with {command}. Still missing: {missing}",
            count=max_turns,
            command="/goal resume",
            missing=missing,
        )

    def record_turn(tx: Tx) -> bool:
        if (current := get(tx, session)) is None or current.run != execution.run.id:
            return False
        query = "UPDATE goals SET turns = turns + 1, met = ?, run = ? WHERE session = ?"
        tx.run(query, missing is None, current.run, session)
        if notice:
            pause(tx, session)
            source_of(execution.services, execution.run).notify(tx, execution.run, Post(notice))
        return not notice

    return f"[The goal is not met yet, so go on. Missing: {missing}]" if await execution.write(record_turn) else None
