"""Audits what a person moves between a card and another audience."""

from dataclasses import replace

from core.kanban.cards.card import Card
from core.kanban.cards.transaction import Board
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.services import Services


def audited(services: Services, board: Board, source: Audience, action: str) -> Board:
    """Return the board, set to audit the words and files that it takes from `source` to other audiences' cards."""

    async def audit(card: Card) -> None:
        if card.id != board.actor.card:  # what a worker reports on its own card comes from that card's audience
            await record(services, board.actor.caller, f"{action} {card.id}", source, card.readers)

    return replace(board, on_content=audit)


async def record(services: Services, by: Caller, what: str, source: Audience, to: Audience) -> None:
    """Add an entry to the audit log, unless `to` could already read what belongs to `source`."""
    if not to.can_read(source):
        from core.approvals.audit import record_crossing  # loads pydantic

        await services.db.write(lambda tx: record_crossing(tx, by, what, source, to))
