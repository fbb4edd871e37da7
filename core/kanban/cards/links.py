"""Dependencies between cards. A child waits until each of its parents is done or archived."""

from core.base.errors import UserError
from core.kanban.cards.card import QUEUED, Card, EventKind
from core.kanban.cards.creation import check_parents
from core.kanban.cards.transaction import BoardTx
from core.storage.dialect import fetch_column, fetch_value, insert

_OPEN_PARENTS = """
    SELECT parent FROM links JOIN cards AS p ON p.id = parent WHERE child = {} AND p.status NOT IN ('done', 'archived')
"""


async def open_parents(tx: BoardTx, card: Card) -> list[str]:
    """Return the ids of the card's unfinished parents."""
    return sorted(await fetch_column(tx.sql, _OPEN_PARENTS.format("$1"), card.id))


async def parents(tx: BoardTx, card: Card) -> list[Card]:
    return await tx.select_cards("id IN (SELECT parent FROM links WHERE child = $1) ORDER BY seq", card.id)


async def children(tx: BoardTx, card: Card) -> list[Card]:
    return await tx.select_cards("id IN (SELECT child FROM links WHERE parent = $1) ORDER BY seq", card.id)


async def descendants(tx: BoardTx, card: Card) -> list[str]:
    query = """
        WITH RECURSIVE below (id) AS (
            SELECT child FROM links WHERE parent = $1 UNION SELECT child FROM links JOIN below ON parent = below.id
        )
        SELECT id FROM below
    """
    return await fetch_column(tx.sql, query, card.id)


async def later_steps(tx: BoardTx, card: Card) -> list[Card]:
    """Return the cards of the same plan and repository that depend on this one, the newest first."""
    found = await tx.select_cards(
        "id = ANY($1) AND status != 'archived' ORDER BY seq DESC", await descendants(tx, card)
    )
    return [step for step in found if (step.repo, step.plan_id) == (card.repo, card.plan_id)]


async def link(tx: BoardTx, parent_id: str, child_id: str) -> Card:
    """Make the child wait for the parent. A queued child goes back to `todo` if the parent is unfinished."""
    await tx.sql.lock("links")  # two concurrent links could form a cycle that neither check would see
    parent, child = await tx.get(parent_id, lock=True), await tx.lock_for_edit(child_id)
    if parent.id == child.id:
        raise UserError("A card cannot wait for itself.")
    check_parents(await fetch_value(tx.sql, "SELECT count(*) + 1 FROM links WHERE child = $1", child.id))
    if parent.id in await descendants(tx, child):
        raise UserError(
            "That would make a cycle: {parent} already waits for {child}.", parent=parent.id, child=child.id
        )
    if await insert(tx.sql, "links", "ON CONFLICT DO NOTHING RETURNING 1", parent=parent.id, child=child.id):
        if parent.is_open and child.status in QUEUED:
            await tx.set_status(child, "todo")
        await tx.add_event(child, EventKind.LINKED, {"parent": parent.id, "child": child.id})
    return child


async def unlink(tx: BoardTx, parent_id: str, child_id: str) -> Card:
    child = await tx.lock_for_edit(child_id)
    if not await fetch_value(
        tx.sql, "DELETE FROM links WHERE parent = $1 AND child = $2 RETURNING 1", parent_id, child.id
    ):
        raise UserError("{child} does not wait for {parent}.", parent=parent_id, child=child.id)
    await tx.add_event(child, EventKind.UNLINKED, {"parent": parent_id, "child": child.id})
    await promote_if_ready(tx, child)
    return child


async def promote_if_ready(tx: BoardTx, card: Card) -> bool:
    """Make a locked card ready if it was waiting only for parents that have now finished."""
    if card.status != "todo" or card.held or await open_parents(tx, card):
        return False
    await tx.set_status(card, "ready")
    await tx.add_event(card, EventKind.PROMOTED)
    return True


async def promote_children(tx: BoardTx, card: Card) -> None:
    """Make ready the children that were waiting only for this card."""
    # If two parents finish at once, the second waits for this lock and then sees the first one's change.
    for child in await tx.select_cards(
        "id IN (SELECT child FROM links WHERE parent = $1) ORDER BY seq FOR UPDATE", card.id
    ):
        await promote_if_ready(tx, child)


async def promote_all(tx: BoardTx) -> int:
    """Make ready every card on the board that no longer waits for anything, and return how many there were."""
    where = f"board = $1 AND status = 'todo' AND NOT held AND NOT EXISTS ({_OPEN_PARENTS.format('cards.id')})"
    promoted = 0
    for card in await tx.select_cards(f"{where} FOR UPDATE SKIP LOCKED", tx.board):
        if await promote_if_ready(tx, card):
            promoted += 1
    return promoted
