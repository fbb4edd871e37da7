"""A card made with `--goal`: a second model checks the worker against the card until it agrees."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from core.delegation import judge
from core.kanban.cards import rules
from core.kanban.cards.card import Card
from core.kanban.cards.transaction import Board, BoardTx
from core.models.messages import ToolResult, User
from core.storage.tasks import retry_storage

if TYPE_CHECKING:
    from core.runs.execution import Execution

UNMET = "The card's goal is not met yet: "
_MET = "The card's goal is met. Call kanban_complete with your summary."


async def review(execution: Execution, board: Board, card: Card, report: str) -> str | None:
    """What to tell a worker that has stopped. None if it is out of turns, and its card has been blocked."""
    missing = await find_missing(execution, card, report)
    if is_last_turn(execution, card):
        await retry_storage(partial(board.write, give_up, card, missing or "The worker never completed the card."))
        return None
    return _MET if missing is None else UNMET + missing


async def find_missing(execution: Execution, card: Card, report: str) -> str | None:
    return await judge.find_missing(execution, f"Card: {card.title}\n{card.body or ''}", report)


def is_last_turn(execution: Execution, card: Card) -> bool:
    """Each verdict that the worker was given ended one turn."""
    told = [e.preface if isinstance(e, User) else e.text for e in execution.entries if isinstance(e, User | ToolResult)]
    return 1 + sum(text == _MET or UNMET in text[: 2 * len(UNMET)] for text in told) >= (card.goal_turns or 0)


async def give_up(tx: BoardTx, card: Card, missing: str) -> Card:
    return await rules.block(tx, card.id, f"The goal was not met in {card.goal_turns} turns. {missing}")
