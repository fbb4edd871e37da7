"""`/goal`: one run that continues until a judge model agrees that the goal is met.

If the run ends in any other way, the goal is paused.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from core.base.errors import UserError
from core.base.text import Phrase, Text
from core.chat import turns
from core.chat.source import ChatSource
from core.delegation import judge
from core.models.messages import Assistant, User
from core.models.model import ModelError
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


def get(tx: Tx, session: str) -> Goal | None:
    live = "(SELECT id FROM runs WHERE id = run AND state != 'ended')"
    row = tx.one(f"SELECT owner, text, turns, met, {live} FROM goals WHERE session = ?", session)
    return Goal(*row) if row else None


def start(services: Services, tx: Tx, inbox_event: InboxEvent, text: str, prompt: User) -> None:
    """Set the session's goal and queue the run that works on it."""
    settings = services.profile.settings
    steps = settings.agent.max_turns * settings.goals.max_turns
    if not turns.has_room(services, tx, inbox_event.caller.id):
        limit = settings.message_limits.queued
        raise UserError("Message not accepted: you already have {count} queued. Send it again later.", count=limit)
    spec = turns.make_spec(services, inbox_event, prompt, SourceKind.GOAL, max_steps=steps, attended=False)
    run = turns.enqueue(services, tx, inbox_event, spec)
    row = (inbox_event.session(tx), inbox_event.caller.id, services.secrets.mask(text), run)
    tx.run("REPLACE INTO goals (session, owner, text, run) VALUES (?, ?, ?, ?)", *row)


def clear(tx: Tx, session: str) -> None:
    tx.run("DELETE FROM goals WHERE session = ?", session)


def pause(tx: Tx, session: str) -> None:
    tx.run("UPDATE goals SET run = NULL WHERE session = ?", session)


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
        query = "UPDATE goals SET turns = turns + 1, met = ? WHERE session = ? AND run = ?"
        is_current = bool(tx.run(query, missing is None, session, execution.run.id).rowcount)
        if is_current and notice:
            pause(tx, session)
            source_of(execution.services, execution.run).notify(tx, execution.run, Post(notice))
        return is_current and not notice

    return f"[The goal is not met yet, so go on. Missing: {missing}]" if await execution.write(record_turn) else None
