"""The boards themselves. These rules name their board, so any desk will do."""

import re

from core.board import attempts
from core.board.attempts import ExitKind
from core.board.cards import DEFAULT_BOARD, Json
from core.board.desk import Desk
from core.board.reasons import Reason
from core.refusal import Misuse, Refusal
from core.storage.portable import assignments, first, insert


def slug_of(text: str) -> str:
    slug = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", slug):
        raise Misuse("A board's slug must be up to 64 letters, digits, - and _, not “{text}”.", text=text)
    return slug


def slug_from_name(name: str) -> str:
    return slug_of(re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:64] or name)


async def listed(desk: Desk) -> list[Json]:
    rows = await desk.tx.all("SELECT * FROM boards")
    boards: dict[str, Json] = {
        row["slug"]: dict(row) | {"archived": bool(row["archived"]), "counts": {}, "total": 0} for row in rows
    }
    for slug, status, count in await desk.tx.all("SELECT board, status, count(*) FROM cards GROUP BY board, status"):
        boards[slug]["counts"][status] = count
        boards[slug]["total"] += count
    return sorted(boards.values(), key=lambda board: (board["slug"] != DEFAULT_BOARD, board["slug"]))


async def default_workdir(desk: Desk) -> str | None:
    path: str | None = await first(desk.tx, "SELECT default_workdir FROM boards WHERE slug = $1", desk.board)
    return path


async def create(desk: Desk, slug: str, /, **details: str | None) -> None:
    """A board that exists, even an archived one, is kept and takes the details that are given."""
    name = re.sub(r"[-_]+", " ", slug).title()
    ending = "ON CONFLICT (slug) DO UPDATE SET archived = FALSE"
    await insert(desk.tx, "boards", ending, slug=slug, name=name, created_at=desk.now)
    await change(desk, slug, **{key: value for key, value in details.items() if value is not None})
    desk.tx.news = True


async def change(desk: Desk, slug: str, /, **details: object) -> None:
    """With no details, this only checks that the board is there."""
    query = f"UPDATE boards SET {assignments(details) or 'slug = slug'} WHERE slug = $1 AND NOT archived RETURNING 1"
    if not await first(desk.tx, query, slug, *details.values()):
        raise Refusal("There is no board {slug}. `kanban boards` lists them.", slug=slug)


async def remove(desk: Desk, slug: str, *, erase: bool) -> None:
    if slug == DEFAULT_BOARD:
        raise Refusal("The default board cannot be removed.")
    await desk.tx.lock("claims")
    if not (erase and await first(desk.tx, "DELETE FROM boards WHERE slug = $1 RETURNING 1", slug)):
        await change(desk, slug, archived=True)
    for card in await desk.cards("board = $1 AND status = 'running' FOR UPDATE", slug):
        await attempts.release(desk, card, ExitKind.RECLAIMED, Reason.BOARD_ARCHIVED.stored)
    desk.tx.news = True
