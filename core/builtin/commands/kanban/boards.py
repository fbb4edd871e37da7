"""The `kanban boards` commands, which list, create, rename and remove boards."""

import asyncio
from dataclasses import replace
from typing import Annotated

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, bold, code, lines
from core.builtin.commands.kanban import formatting
from core.builtin.commands.kanban.context import BoardContext, board_command
from core.commands.command import Arg, Reply, RestOfLine
from core.kanban import boards
from core.kanban.boards import parse_slug
from core.kanban.cards import creation
from core.kanban.cards.card import Json
from core.kanban.cards.transaction import Board
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.platforms.types import Role


@board_command("boards list", role=Role.ADMIN, aliases=("boards", "boards ls"))
async def list_boards(ctx: BoardContext, *, all_: Annotated[bool, Arg("include archived boards")] = False) -> Reply:
    """List the boards."""
    found = [board for board in await _load_boards(ctx) if all_ or not board["archived"]]
    return Reply(lines(*map(_format_board, found)), found)


@board_command("boards create", role=Role.ADMIN, aliases=("boards new",))
async def create(
    ctx: BoardContext,
    slug: str | None = None,
    *,
    name: RestOfLine | None = None,
    description: RestOfLine | None = None,
    icon: str | None = None,
    color: str | None = None,
    default_workdir: Annotated[str | None, Arg("the repository for worktree cards", metavar="PATH")] = None,
    switch: Annotated[bool, Arg("make it the current board")] = False,
) -> Reply:
    """Create a board."""
    if slug is None and not name:
        raise UsageError("A board needs a slug or a --name.")
    slug = boards.slug_from_name(name or "") if slug is None else parse_slug(slug)
    details = {"name": name or None, "description": description, "icon": icon, "color": color}
    await _default_board(ctx).write(
        boards.create, slug, default_workdir=default_workdir and creation.absolute_path(default_workdir), **details
    )
    if switch:
        ctx.services.get(BoardService).folders.switch(slug)
    return Reply(Phrase("Created the board {slug}", slug=code(slug)), await _load_board(ctx, slug))


@board_command("boards switch", role=Role.ADMIN, aliases=("boards use",))
async def switch(ctx: BoardContext, slug: str) -> Reply:
    """Switch to another board."""
    slug = parse_slug(slug)
    await _default_board(ctx).write(boards.update, slug)  # checks that the board exists
    ctx.services.get(BoardService).folders.switch(slug)
    return Reply(Phrase("The current board is {slug}", slug=code(slug)), await _load_board(ctx, slug))


@board_command("boards show", role=Role.ADMIN, aliases=("boards current",))
async def show(ctx: BoardContext) -> Reply:
    """Show the current board."""
    found = await _load_board(ctx, ctx.board.slug)
    return Reply(lines(_format_board(found), found["description"] or None), found)


@board_command("boards rename", role=Role.ADMIN)
async def rename(ctx: BoardContext, slug: str, name: RestOfLine) -> Reply:
    """Rename a board. Its slug does not change."""
    if not name.strip():
        raise UserError("A board needs a name.")
    slug = parse_slug(slug)
    await _default_board(ctx).write(boards.update, slug, name=name.strip())
    return Reply(Phrase("Renamed {slug} to {name}", slug=code(slug), name=name), await _load_board(ctx, slug))


@board_command("boards set-default-workdir", role=Role.ADMIN)
async def set_default_workdir(ctx: BoardContext, slug: str, path: str | None = None) -> Reply:
    """Set the repository for a board's worktree cards. Omit the path to clear it."""
    path = creation.absolute_path(path) if path else None
    slug = parse_slug(slug)
    await _default_board(ctx).write(boards.update, slug, default_workdir=path)
    text = Phrase("The default folder of {slug} is {path}", slug=code(slug), path=path or Phrase("unset"))
    return Reply(text, await _load_board(ctx, slug))


@board_command("boards rm", role=Role.ADMIN, aliases=("boards remove",))
async def remove(
    ctx: BoardContext, slug: str, *, delete: Annotated[bool, Arg("delete it permanently instead")] = False
) -> Reply:
    """Archive a board. Creating it again restores it."""
    return await _remove(ctx, parse_slug(slug), erase=delete)


@board_command("boards delete", role=Role.ADMIN)
async def delete(ctx: BoardContext, slug: str, *, delete: Annotated[bool, Arg("has no effect")] = False) -> Reply:
    """Delete a board permanently, with its cards and files."""
    return await _remove(ctx, parse_slug(slug), erase=True)


async def _remove(ctx: BoardContext, slug: str, *, erase: bool) -> Reply:
    folders = ctx.services.get(BoardService).folders
    card_ids = await _default_board(ctx).write(boards.remove, slug, erase=erase)
    if folders.current == slug:
        folders.switch(DEFAULT_BOARD)
    if erase:
        await asyncio.to_thread(folders.delete_board, slug, card_ids)
    text = (
        Phrase("Deleted the board {slug}", slug=code(slug))
        if erase
        else Phrase("Archived the board {slug}", slug=code(slug))
    )
    return Reply(text, {"slug": slug, "action": "deleted" if erase else "archived"})


def _default_board(ctx: BoardContext) -> Board:
    """Return the default board, which always exists. These commands must work even if the current one is gone."""
    return replace(ctx.board, slug=DEFAULT_BOARD)


async def _load_boards(ctx: BoardContext) -> list[Json]:
    current = ctx.board.slug if ctx.named else ctx.services.get(BoardService).current
    path = ctx.board.store.location
    found = await _default_board(ctx).read(boards.list_boards)
    return [board | {"db_path": path, "is_current": board["slug"] == current} for board in found]


async def _load_board(ctx: BoardContext, slug: str) -> Json:
    for board in await _load_boards(ctx):
        if board["slug"] == slug:
            return board
    raise UserError("There is no board {slug}. `kanban boards` lists them.", slug=slug)


def _format_board(board: Json) -> Text:
    counts = formatting.format_counts(board["counts"]) or Phrase("empty")
    mark = "* " if board["is_current"] else "  "
    archived = (" ", Phrase("(archived)")) if board["archived"] else ""
    return mark, code(board["slug"]), "  ", bold(board["name"]), archived, "  ", counts
