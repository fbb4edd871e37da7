"""The commands that maintain the boards' database: create it, move it to PostgreSQL, and delete old data."""

import asyncio
import time
from pathlib import Path
from typing import Annotated

from core.base.durations import DAY
from core.base.errors import UserError
from core.base.files import remove_folder
from core.base.text import Phrase, code, lines
from core.builtin.commands.kanban.context import BoardContext, board_command
from core.commands.command import Arg, Reply, Surface
from core.kanban import postgres_migration
from core.kanban.cards import checkouts, creation, queries
from core.kanban.service import BoardService, postgres_store
from core.platforms.types import Role

Days = Annotated[int, Arg(metavar="DAYS")]


@board_command("init", role=Role.ADMIN)
async def init(ctx: BoardContext) -> Reply:
    """Create the database if it does not exist, and show where it is."""
    await ctx.board.read(queries.board_of, "")  # the first query creates the database
    path, profiles = ctx.board.store.location, list(await ctx.services.get(BoardService).all_profiles())
    text = lines(Phrase("Database: {path}", path=path), Phrase("Profiles: {names}", names=", ".join(profiles)))
    return Reply(text, {"db_path": path, "profiles": profiles})


@board_command("move", role=Role.ADMIN, on=Surface.CLI)
async def move(ctx: BoardContext, *, to: Annotated[str, Arg("an empty PostgreSQL database", metavar="URL")]) -> Reply:
    """Copy every board from SQLite to PostgreSQL."""

    boards = ctx.services.get(BoardService)
    if boards.is_shared:
        raise UserError("The boards are in PostgreSQL already. To copy kanban.db, unset kanban.database_url first.")
    if await boards.has_dispatcher():
        raise UserError("Stop the gateway and the dispatcher first, or what they do next would be left behind.")
    await ctx.board.read(queries.board_of, "")  # brings the file's schema up to date
    target = postgres_store(to)
    try:
        counts = await postgres_migration.copy_to_postgres(boards.store.location, target, boards.machine)
    finally:
        await target.close()
    text = Phrase(
        "Copied {cards} cards on {boards} boards to {place}. To use them there, set {key} to that address.",
        cards=counts["cards"],
        boards=counts["boards"],
        place=target.location,
        key=code("kanban.database_url"),
    )
    return Reply(text, counts)


@board_command("gc", role=Role.ADMIN)
async def collect_garbage(
    ctx: BoardContext, *, event_retention_days: Days = 30, log_retention_days: Days = 30
) -> Reply:
    """Remove archived cards' scratch workspaces, and old events and logs."""
    creation.check_range("--event-retention-days", event_retention_days, 0)
    creation.check_range("--log-retention-days", log_retention_days, 0)
    folders, slug = ctx.services.get(BoardService).folders, ctx.board.slug
    present = await asyncio.to_thread(lambda: [path.name for path in folders.workspaces(slug).glob("*")])
    unneeded = [folders.workspaces(slug) / card for card in await ctx.board.read(queries.unneeded_cards, present)]
    with_packs = await ctx.board.read(checkouts.list_with_packs)
    await ctx.board.write(checkouts.drop_packs, await ctx.board.read(queries.unneeded_cards, with_packs))
    events = await ctx.board.write(queries.delete_old_events, event_retention_days * DAY)
    logs = await asyncio.to_thread(_delete_files, unneeded, folders.logs(slug), time.time() - log_retention_days * DAY)
    counts = {"workspaces": len(unneeded), "events": events, "logs": logs}
    return Reply(Phrase("Removed {workspaces} workspaces, {events} events and {logs} logs.", **counts), counts)


def _delete_files(workspaces: list[Path], logs: Path, before: float) -> int:
    """Delete the workspaces, and the logs last written before `before`. Return the number of logs deleted."""
    for folder in workspaces:
        remove_folder(folder, ignore_errors=True)
    old = [path for path in logs.glob("*.log*") if path.stat().st_mtime < before]
    for path in old:
        path.unlink(missing_ok=True)
    return len(old)
