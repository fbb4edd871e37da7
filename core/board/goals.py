"""A card made with `--goal`: a second model checks the worker against the card until it agrees."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from core.board import rules
from core.board.cards import Card
from core.board.desk import Board, Desk
from core.delegation import judge
from core.models.messages import ToolResult, User
from core.tasks import persistently

if TYPE_CHECKING:
    from core.agent.turn import Turn

UNMET = "The card's goal is not met yet: "
_MET = "The card's goal is met. Call kanban_complete with your summary."


async def review(turn: Turn, board: Board, card: Card, report: str) -> str | None:
    """What to tell a worker that has stopped. None if it is out of turns, and its card has been blocked."""
    missing = await shortfall(turn, card, report)
    if is_last_turn(turn, card):
        await persistently(partial(board.write, give_up, card, missing or "The worker never completed the card."))
        return None
    return _MET if missing is None else UNMET + missing


async def shortfall(turn: Turn, card: Card, report: str) -> str | None:
    return await judge.shortfall(turn, f"Card: {card.title}\n{card.body or ''}", report)


def is_last_turn(turn: Turn, card: Card) -> bool:
    """Each verdict that the worker was given ended one turn."""
    told = [e.preface if isinstance(e, User) else e.text for e in turn.entries if isinstance(e, User | ToolResult)]
    return 1 + sum(text == _MET or UNMET in text[: 2 * len(UNMET)] for text in told) >= (card.goal_turns or 0)


async def give_up(desk: Desk, card: Card, missing: str) -> Card:
    return await rules.block(desk, card.id, f"The goal was not met in {card.goal_turns} turns. {missing}")
