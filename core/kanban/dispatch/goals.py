"""Reviews the work on a card made with `--goal`: a judge model checks it against the card until it agrees."""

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
    """Return what to tell a worker that has stopped. If it has used all its turns, block the card and return None."""
    missing = await find_missing(execution, card, report)
    if is_last_turn(execution, card):
        await retry_storage(partial(board.write, give_up, card, missing or "The worker never completed the card."))
        return None
    return _MET if missing is None else UNMET + missing


async def find_missing(execution: Execution, card: Card, report: str) -> str | None:
    return await judge.find_missing(execution, f"Card: {card.title}\n{card.body or ''}", report)


def is_last_turn(execution: Execution, card: Card) -> bool:
    """Whether this is the card's last allowed turn. Each verdict in the transcript ended one earlier turn."""
    texts = [entry.preface for entry in execution.entries if isinstance(entry, User)]
    texts += [entry.text for entry in execution.entries if isinstance(entry, ToolResult)]
    # In a tool's result, the verdict follows the start of a JSON error.
    verdicts = sum(text == _MET or UNMET in text[: 2 * len(UNMET)] for text in texts)
    return verdicts + 1 >= (card.goal_turns or 0)


async def give_up(tx: BoardTx, card: Card, missing: str) -> Card:
    """Block a card whose goal was not met within its turns."""
    return await rules.block(tx, card.id, f"The goal was not met in {card.goal_turns} turns. {missing}")
