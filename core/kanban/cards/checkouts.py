"""Reads and writes the `checkouts` table: where a repository card's folder is, and the commits saved from it."""

from dataclasses import dataclass, fields
from typing import Literal

from core.kanban.cards.card import Card
from core.kanban.cards.transaction import BoardTx
from core.storage.dialect import fetch_column, fetch_value, insert

# A condition on `cards`. A worker would lack commits, or change them while they are being saved.
WAITS_FOR_COMMITS = """repo IS NOT NULL AND EXISTS (
    SELECT 1 FROM checkouts WHERE state = 'completed' AND (
        card = cards.id OR card IN (SELECT parent FROM links WHERE child = cards.id)
        OR card IN (SELECT id FROM cards AS step WHERE step.plan = coalesce(cards.plan, cards.id))
    )
)"""


@dataclass(frozen=True)
class StoredCheckout:
    """A row without its pack. The columns are explained in the schema."""

    state: Literal["working", "completed", "saved"]
    profile: str
    base: str
    base_commit: str
    head: str | None


_COLUMNS = ", ".join(field.name for field in fields(StoredCheckout))


def branch_of(card_id: str) -> str:
    """Return the only branch that a card's commits are pushed to. Nobody can choose it."""
    return f"talaria/{card_id}"


async def get(tx: BoardTx, card_id: str) -> StoredCheckout | None:
    rows = await tx.sql.all(f"SELECT {_COLUMNS} FROM checkouts WHERE card = $1", card_id)
    return StoredCheckout(*rows[0]) if rows else None


async def read_commits(tx: BoardTx, card_id: str) -> tuple[str, bytes] | None:
    """Return the last saved commit and its pack."""
    rows = await tx.sql.all("SELECT head, pack FROM checkouts WHERE card = $1 AND pack IS NOT NULL", card_id)
    return (rows[0][0], bytes(rows[0][1])) if rows else None


async def begin(tx: BoardTx, card: Card, home: str, base: str, base_commit: str) -> None:
    """Record that a worker is about to get the checkout."""
    values = {"state": "working", "home": home, "profile": card.assignee, "base": base, "base_commit": base_commit}
    on_conflict = "ON CONFLICT (card) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in values)
    await insert(tx.sql, "checkouts", on_conflict, card=card.id, **values)


async def mark_completed(tx: BoardTx, card: Card) -> None:
    await tx.sql.all("UPDATE checkouts SET state = 'completed' WHERE card = $1 AND state = 'working'", card.id)


async def list_completed(tx: BoardTx, home: str) -> list[str]:
    """Return the cards whose commits this home has yet to save."""
    return await fetch_column(tx.sql, "SELECT card FROM checkouts WHERE state = 'completed' AND home = $1", home)


async def machines_with_unsaved(tx: BoardTx, completed_before: float) -> dict[str, str]:
    """Return, by card, the machine that has yet to save its commits."""
    query = """
        SELECT card, home FROM checkouts JOIN cards ON id = card
        WHERE state = 'completed' AND status != 'running' AND coalesce(completed_at, 0) < $1
    """
    return {card: home.rpartition(":")[0] for card, home in await tx.sql.all(query, int(completed_before))}


async def save(tx: BoardTx, card: Card, head: str | None, pack: bytes | None) -> bool:
    """Store a completed checkout's commits. Return False if a worker has it again."""
    query = "UPDATE checkouts SET state = 'saved', head = $2, pack = $3 WHERE card = $1 AND state = 'completed'"
    return bool(await fetch_value(tx.sql, f"{query} RETURNING 1", card.id, head, pack))


async def discard_commits(tx: BoardTx, card: Card) -> None:
    """Forget the saved commits. The folder still has them, and they are saved again when the card next completes."""
    await tx.sql.all("UPDATE checkouts SET state = 'working', head = NULL, pack = NULL WHERE card = $1", card.id)


async def drop_packs(tx: BoardTx, card_ids: list[str]) -> None:
    """Free the space of commits that the forge has, or that no card needs."""
    await tx.sql.all("UPDATE checkouts SET pack = NULL WHERE card = ANY($1)", card_ids)


async def list_with_packs(tx: BoardTx) -> list[str]:
    return await fetch_column(tx.sql, "SELECT card FROM checkouts WHERE pack IS NOT NULL")
