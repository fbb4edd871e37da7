"""Creates, updates and archives boards. The functions that take a slug work in a transaction on any board."""

import re

from core.base.errors import UsageError, UserError
from core.kanban.cards import attempts
from core.kanban.cards.attempts import ExitKind
from core.kanban.cards.card import Json
from core.kanban.cards.reasons import EndReason
from core.kanban.cards.transaction import BoardTx
from core.kanban.folders import DEFAULT_BOARD
from core.storage.dialect import assignments_sql, fetch_column, fetch_value, insert


def parse_slug(text: str) -> str:
    slug = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", slug):
        raise UsageError("A board's slug must be up to 64 letters, digits, - and _, not “{text}”.", text=text)
    return slug


def slug_from_name(name: str) -> str:
    return parse_slug(re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:64] or name)


async def list_boards(tx: BoardTx) -> list[Json]:
    """Return every board with its card counts, the default board first."""
    rows = await tx.sql.all("SELECT * FROM boards")
    boards: dict[str, Json] = {
        row["slug"]: dict(row) | {"archived": bool(row["archived"]), "counts": {}, "total": 0} for row in rows
    }
    for slug, status, count in await tx.sql.all("SELECT board, status, count(*) FROM cards GROUP BY board, status"):
        boards[slug]["counts"][status] = count
        boards[slug]["total"] += count
    return sorted(boards.values(), key=lambda board: (board["slug"] != DEFAULT_BOARD, board["slug"]))


async def default_workdir(tx: BoardTx) -> str | None:
    path: str | None = await fetch_value(tx.sql, "SELECT default_workdir FROM boards WHERE slug = $1", tx.board)
    return path


async def create(tx: BoardTx, slug: str, /, **details: str | None) -> None:
    """Create a board. If it already exists it is kept, restored if it was archived, and given the new details."""
    name = re.sub(r"[-_]+", " ", slug).title()
    on_conflict = "ON CONFLICT (slug) DO UPDATE SET archived = FALSE"
    await insert(tx.sql, "boards", on_conflict, slug=slug, name=name, created_at=tx.now)
    await update(tx, slug, **{key: value for key, value in details.items() if value is not None})
    tx.sql.notify_on_commit = True


async def update(tx: BoardTx, slug: str, /, **details: object) -> None:
    """Set columns of a board. Raise a `UserError` if it does not exist, even when there is nothing to set."""
    query = (
        f"UPDATE boards SET {assignments_sql(details) or 'slug = slug'} WHERE slug = $1 AND NOT archived RETURNING 1"
    )
    if not await fetch_value(tx.sql, query, slug, *details.values()):
        raise UserError("There is no board {slug}. `kanban boards` lists them.", slug=slug)


async def remove(tx: BoardTx, slug: str, *, erase: bool) -> set[str]:
    """Archive a board and requeue its running cards, or with `erase` delete it. Return the deleted cards' ids."""
    if slug == DEFAULT_BOARD:
        raise UserError("The default board cannot be removed.")
    await tx.sql.lock("claims")
    deleted = await fetch_column(tx.sql, "SELECT id FROM cards WHERE board = $1", slug) if erase else []
    if not (erase and await fetch_value(tx.sql, "DELETE FROM boards WHERE slug = $1 RETURNING 1", slug)):
        await update(tx, slug, archived=True)
    for card in await tx.select_cards("board = $1 AND status = 'running' FOR UPDATE", slug):
        await attempts.release(tx, card, ExitKind.RECLAIMED, EndReason.BOARD_ARCHIVED.stored)
    tx.sql.notify_on_commit = True
    return set(deleted)
