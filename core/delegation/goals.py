"""`/goal`: one run whose answers go back to it until a judge agrees. However that run ends, the goal is paused."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from core.chat import turns
from core.chat.answers import ChatSource
from core.chat.visit import Visit
from core.chat.vocabulary import Post
from core.delegation import judge
from core.models.messages import Assistant, User
from core.models.model import ModelError
from core.runs.observer import Watcher
from core.runs.run import Ending, Run, SourceKind
from core.runs.source import Source, source_of
from core.services import Services
from core.storage.sqlite import Tx
from core.text import Phrase, Text

if TYPE_CHECKING:
    from core.agent.turn import Turn


@dataclass(frozen=True)
class Goal:
    owner: str
    text: str
    turns: int
    met: bool
    run: int | None  # the open run that pursues it


def get(tx: Tx, session: str) -> Goal | None:
    live = "(SELECT id FROM runs WHERE id = run AND state != 'ended')"
    row = tx.one(f"SELECT owner, text, turns, met, {live} FROM goals WHERE session = ?", session)
    return Goal(*row) if row else None


def pursue(services: Services, tx: Tx, visit: Visit, text: str, prompt: User) -> None:
    settings = services.profile.settings
    steps = settings.agent.max_turns * settings.goals.max_turns
    run = turns.start(services, tx, visit, prompt, SourceKind.GOAL, max_steps=steps, attended=False)
    row = (visit.session(tx), visit.caller.id, services.secrets.mask(text), run)
    tx.run("REPLACE INTO goals (session, owner, text, run) VALUES (?, ?, ?, ?)", *row)


def clear(tx: Tx, session: str) -> None:
    tx.run("DELETE FROM goals WHERE session = ?", session)


def pause(tx: Tx, session: str) -> None:
    tx.run("UPDATE goals SET run = NULL WHERE session = ?", session)


class GoalSource(Source):
    """Shows a run like any turn in its chat, and has the judge review each answer."""

    async def watch(self, turn: Turn) -> Watcher:
        return await self.services.get(ChatSource).watch(turn)

    async def review(self, turn: Turn, answer: Assistant) -> str | None:
        return await _review(turn, answer.text)

    def finish(self, tx: Tx, run: Run, ending: Ending) -> None:
        self.services.get(ChatSource).finish(tx, run, ending)


async def _review(turn: Turn, report: str) -> str | None:
    """What to tell the model if it must go on."""
    session, most = turn.session.id, turn.profile.settings.goals.max_turns
    goal = await turn.services.db.read(lambda tx: get(tx, session))
    if goal is None or goal.run != turn.run.id:
        return None
    notice: Text = ""
    try:
        missing = await judge.shortfall(turn, f"Goal: {goal.text}", report)
    except ModelError as error:
        missing, notice = "", Phrase("The goal is paused, because its judge model failed. {cause}", cause=error.text)
    if missing is None:
        notice = Phrase("The goal is met.")
    elif not notice and goal.turns + 1 >= most:
        notice = Phrase(
            "The goal is paused after {count} turns. Continue with {command}. Still missing: {missing}",
            count=most,
            command="/goal resume",
            missing=missing,
        )

    def count(tx: Tx) -> bool:
        query = "UPDATE goals SET turns = turns + 1, met = ? WHERE session = ? AND run = ?"
        stands = bool(tx.run(query, missing is None, session, turn.run.id).rowcount)
        if stands and notice:
            pause(tx, session)
            source_of(turn.services, turn.run).tell(tx, turn.run, Post(notice))
        return stands and not notice

    return f"[The goal is not met yet, so go on. Missing: {missing}]" if await turn.write(count) else None
