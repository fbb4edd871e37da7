"""Which cards wait for which. A parent is a prerequisite of its child."""

from core.board.cards import QUEUED, Card, EventKind
from core.board.desk import Desk
from core.board.drafts import check_parents
from core.refusal import Refusal
from core.storage.portable import column, first, insert

_OPEN_PARENTS = """
    SELECT parent FROM links JOIN cards AS p ON p.id = parent WHERE child = {} AND p.status NOT IN ('done', 'archived')
"""


async def open_parents(desk: Desk, card: Card) -> list[str]:
    return sorted(await column(desk.tx, _OPEN_PARENTS.format("$1"), card.id))


async def parents(desk: Desk, card: Card) -> list[Card]:
    return await desk.cards("id IN (SELECT parent FROM links WHERE child = $1) ORDER BY seq", card.id)


async def children(desk: Desk, card: Card) -> list[Card]:
    return await desk.cards("id IN (SELECT child FROM links WHERE parent = $1) ORDER BY seq", card.id)


async def descendants(desk: Desk, card: Card) -> list[str]:
    query = """
        WITH RECURSIVE below (id) AS (
            SELECT child FROM links WHERE parent = $1 UNION SELECT child FROM links JOIN below ON parent = below.id
        )
        SELECT id FROM below
    """
    return await column(desk.tx, query, card.id)


async def link(desk: Desk, parent_id: str, child_id: str) -> Card:
    await desk.tx.lock("links")  # two links that are each harmless may close a cycle together
    parent, child = await desk.see(parent_id, lock=True), await desk.own(child_id)
    if parent.id == child.id:
        raise Refusal("A card cannot wait for itself.")
    check_parents(await first(desk.tx, "SELECT count(*) + 1 FROM links WHERE child = $1", child.id))
    if parent.id in await descendants(desk, child):
        raise Refusal("That would make a cycle: {parent} already waits for {child}.", parent=parent.id, child=child.id)
    if await insert(desk.tx, "links", "ON CONFLICT DO NOTHING RETURNING 1", parent=parent.id, child=child.id):
        if parent.is_open and child.status in QUEUED:
            await desk.move(child, "todo")
        await desk.note(child, EventKind.LINKED, {"parent": parent.id, "child": child.id})
    return child


async def unlink(desk: Desk, parent_id: str, child_id: str) -> Card:
    child = await desk.own(child_id)
    if not await first(desk.tx, "DELETE FROM links WHERE parent = $1 AND child = $2 RETURNING 1", parent_id, child.id):
        raise Refusal("{child} does not wait for {parent}.", parent=parent_id, child=child.id)
    await desk.note(child, EventKind.UNLINKED, {"parent": parent_id, "child": child.id})
    await wake(desk, child)
    return child


async def wake(desk: Desk, card: Card) -> bool:
    """Make a locked card ready, if only its parents kept it waiting and none is open now."""
    if card.status != "todo" or card.held or await open_parents(desk, card):
        return False
    await desk.move(card, "ready")
    await desk.note(card, EventKind.PROMOTED)
    return True


async def wake_children(desk: Desk, card: Card) -> None:
    # Of two parents that finish at once, the second waits for this lock and then sees the first's change.
    for child in await desk.cards("id IN (SELECT child FROM links WHERE parent = $1) ORDER BY seq FOR UPDATE", card.id):
        await wake(desk, child)


async def wake_all(desk: Desk) -> int:
    where = f"board = $1 AND status = 'todo' AND NOT held AND NOT EXISTS ({_OPEN_PARENTS.format('cards.id')})"
    return sum([await wake(desk, card) for card in await desk.cards(f"{where} FOR UPDATE SKIP LOCKED", desk.board)])
