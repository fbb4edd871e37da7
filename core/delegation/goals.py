"""`/goal`: one run whose answers go back to it until a judge agrees. However that run ends, the goal is paused."""

from __future__ import annotations

from typing import TYPE_CHECKING

from core.chat import turns
from core.chat.visit import Visit
from core.chat.vocabulary import Post
from core.delegation import judge
from core.frozen import frozen
from core.models.messages import User
from core.models.model import ModelError
from core.services import Services
from core.storage.sqlite import Tx
from core.text import Phrase, Text

if TYPE_CHECKING:
    from core.agent.turn import Turn

ABOUT = "goal"  # marks the run's `Work`, so that an ordinary turn looks nothing up


@frozen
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
    run = turns.start(services, tx, visit, prompt, about=ABOUT, max_steps=steps, attended=False)
    row = (visit.session(tx), visit.caller.id, services.secrets.mask(text), run)
    tx.run("REPLACE INTO goals (session, owner, text, run) VALUES (?, ?, ?, ?)", *row)


def pause(tx: Tx, session: str) -> None:
    tx.run("UPDATE goals SET run = NULL WHERE session = ?", session)


async def review(turn: Turn, report: str) -> str | None:
    """What to tell the model if it must go on."""
    session, most = turn.session.id, turn.profile.settings.goals.max_turns
    goal = await turn.services.db.read(lambda tx: get(tx, session))
    if goal is None or goal.run != turn.run.id:
        return None
    notice: Text = ""
    try:
        missing = await judge.shortfall(turn, f"Goal: {goal.text}", report)
    except ModelError as error:
        missing, notice = "", Phrase("The goal is paused, as its judge failed. {cause}", cause=error.text)
    if missing is None:
        notice = Phrase("The goal is met.")
    elif not notice and goal.turns + 1 >= most:
        notice = Phrase(
            "The goal is paused after {count} turns, and {command} goes on. Still missing: {missing}",
            count=most,
            command="/goal resume",
            missing=missing,
        )

    def count(tx: Tx) -> bool:
        query = "UPDATE goals SET turns = turns + 1, met = ? WHERE session = ? AND run = ?"
        stands = bool(tx.run(query, missing is None, session, turn.run.id).rowcount)
        if stands and notice:
            pause(tx, session)
            turn.source.tell(tx, turn.run, Post(notice))
        return stands and not notice

    return f"[The goal is not met yet, so go on. Missing: {missing}]" if await turn.write(count) else None
