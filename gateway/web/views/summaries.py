"""What the page shows of a card in a column or a graph."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from core.base.text import truncate_line
from core.kanban.cards import rules
from core.kanban.cards.card import FINISHED, QUEUED, Card, Json
from core.kanban.cards.transaction import BoardTx
from gateway.web.views.moves import MOVES

IS_HEADING = "status = 'done' AND started_at IS NULL"  # a swarm's root is done from the start, and only names the goal


async def summarize(tx: BoardTx, cards: Sequence[Card]) -> list[Json]:
    query = f"""
        SELECT plan, status, count(*) FROM cards
        WHERE plan IN (SELECT id FROM cards WHERE id = ANY($1) AND {IS_HEADING}) GROUP BY plan, status
    """
    steps = defaultdict[str, Counter[str]](Counter)
    for plan, status, count in await tx.sql.all(query, [card.id for card in cards]):
        steps[plan][status] = count
    return [_summary(tx, card, steps[card.id]) for card in cards]


def _summary(tx: BoardTx, card: Card, steps: Counter[str]) -> Json:
    """`steps` counts the statuses of the card's steps, if it is only their heading."""
    status: str = card.status
    moves = {move.command: move.to for move in MOVES if card.status in move.statuses}
    if steps.keys() - set(FINISHED):
        status, moves = "in_progress", {"cancel": None}
    elif steps:
        status, moves = "cancelled" if steps["archived"] else "done", {"archive": None}
    return {
        "id": card.id,
        "title": truncate_line(card.title, 200),
        "status": status,
        "assignee": card.assignee,
        "tenant": card.tenant,
        "priority": card.priority,
        "since": card.since or card.created_at,
        "reason": truncate_line(card.reason, 200) if card.reason else None,
        "in_plan": card.plan is not None,
        "steps": {"done": steps["done"], "total": steps.total()} if steps else None,
        "awaits_approval": card.awaits_approval,
        "awaits_answer": rules.waits_for_a_person(card),
        "next_try_at": card.not_before if card.status in QUEUED and (card.not_before or 0) > tx.now else None,
        "moves": moves if tx.actor.may_change(card) else {},
    }
