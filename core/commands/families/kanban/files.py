"""A board's files: attachments, logs, and clearing up."""

import asyncio
import shutil
import time
from pathlib import Path
from typing import Annotated

from core.board import attachments, drafts, queries
from core.board.attachments import Attachment
from core.board.cards import Json
from core.board.desk import Desk
from core.board.service import postgres
from core.chat.vocabulary import Role
from core.commands.command import Arg, Reply, Surface
from core.commands.families.kanban.context import BoardContext, CardId, board_command
from core.files import reading
from core.refusal import Refusal
from core.text import Phrase, block, code, lines

LOGGED_IN_CHAT = 3000
Days = Annotated[int, Arg(metavar="DAYS")]


@board_command("init", role=Role.ADMIN)
async def init(ctx: BoardContext) -> Reply:
    """Make the database if there is none, and say where it is."""
    await ctx.board.read(queries.board_of, "")
    path, profiles = ctx.board.store.location, list(await ctx.services.board.roster())
    text = lines(Phrase("Database: {path}", path=path), Phrase("Profiles: {names}", names=", ".join(profiles)))
    return Reply(text, {"db_path": path, "profiles": profiles})


@board_command("move", role=Role.ADMIN, on=Surface.CLI)
async def move(ctx: BoardContext, *, to: Annotated[str, Arg("an empty PostgreSQL database", metavar="URL")]) -> Reply:
    """Copy every board from SQLite to PostgreSQL."""
    from core.board import moving

    boards = ctx.services.board
    if boards.is_shared:
        raise Refusal("The boards are in PostgreSQL already. To copy kanban.db, unset kanban.database_url first.")
    if await boards.is_dispatched():
        raise Refusal("Stop the gateway and the dispatcher first, or what they do next would be left behind.")
    await ctx.board.read(queries.board_of, "")  # brings the file's schema up to date
    target = postgres(to)
    try:
        counts = await moving.copy(boards.store.location, target, boards.machine)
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


@board_command("attach", role=Role.ADMIN)
async def attach(
    ctx: BoardContext,
    card: CardId,
    path: Path,
    *,
    name: str | None = None,
    content_type: str | None = None,
    author: str | None = None,
) -> Reply:
    """Copy a file onto a card, for its worker."""
    if ctx.visit:  # a chat reaches the files that its agent does
        files = await ctx.services.terminals.files(ctx.services.profile, ctx.caller)
        content = await files.read(str(path), attachments.LARGEST)
        content = await asyncio.to_thread(ctx.services.secrets.mask_bytes, content)
    else:
        content = await asyncio.to_thread(_read, path)
    added = await ctx.board.signed(author).write(attachments.attach, card, name or path.name, content, content_type)
    text = Phrase(
        "Attached {name} to {card} (attachment {number}, {size} bytes)",
        name=added.filename,
        card=code(card),
        number=added.id,
        size=added.size,
    )
    return Reply(text, await _task(ctx, card) | {"attachment": added.json(await _on_disk(ctx, added))})


@board_command("attachments")
async def list_attachments(ctx: BoardContext, card: CardId) -> Reply:
    """List a card's files. In a chat, send them."""
    found = {each: await _on_disk(ctx, each) for each in await ctx.board.read(attachments.listed, card)}
    rows = (
        f"{each.id}  {each.filename}  {each.size} B{'' if ctx.visit else f'  {path}'}" for each, path in found.items()
    )
    data = [each.json(path) for each, path in found.items()]
    return Reply(lines(*rows) or Phrase("No attachments."), data, files=tuple(found.values()))


@board_command("attach-rm")
async def remove_attachment(ctx: BoardContext, number: int) -> Reply:
    """Delete an attachment."""
    gone = await ctx.board.write(attachments.remove, number)
    (ctx.services.board.folders.attachments(ctx.board.slug, gone.card) / gone.filename).unlink(missing_ok=True)
    return Reply(
        Phrase("Deleted {name} from {card}", name=gone.filename, card=code(gone.card)), await _task(ctx, gone.card)
    )


@board_command("log")
async def log(ctx: BoardContext, card: CardId, *, tail: Annotated[int | None, Arg(metavar="BYTES")] = None) -> Reply:
    """Show what a card's workers on this machine did."""
    drafts.check_range("--tail", tail)
    found, most = await ctx.board.read(Desk.see, card), tail or (LOGGED_IN_CHAT if ctx.visit else None)
    if not ctx.board.actor.may_change(found):
        raise Refusal("Only an admin or whoever made {card} can read its log.", card=found.id)
    try:
        content = await asyncio.to_thread(ctx.services.board.folders.log(found.board, found.id).read_bytes)
    except FileNotFoundError:
        raise Refusal("{card} has no log on this machine.", card=found.id) from None
    text = content[-most if most else 0 :].decode(errors="ignore").removesuffix("\n")
    return Reply(block(text), found.json() | {"log": text})


@board_command("gc", role=Role.ADMIN)
async def collect(ctx: BoardContext, *, event_retention_days: Days = 30, log_retention_days: Days = 30) -> Reply:
    """Remove archived cards' scratch workspaces, and old events and logs."""
    drafts.check_range("--event-retention-days", event_retention_days, 0)
    drafts.check_range("--log-retention-days", log_retention_days, 0)
    folders, slug = ctx.services.board.folders, ctx.board.slug
    present = await asyncio.to_thread(lambda: [path.name for path in folders.workspaces(slug).glob("*")])
    spent = [folders.workspaces(slug) / card for card in await ctx.board.read(queries.spent, present)]
    events = await ctx.board.write(queries.forget_events, event_retention_days * 86400)
    logs = await asyncio.to_thread(_sweep, spent, folders.logs(slug), time.time() - log_retention_days * 86400)
    counts = {"workspaces": len(spent), "events": events, "logs": logs}
    return Reply(Phrase("Removed {workspaces} workspaces, {events} events and {logs} logs.", **counts), counts)


async def _task(ctx: BoardContext, card: str) -> Json:
    return (await ctx.board.read(Desk.see, card)).json()


async def _on_disk(ctx: BoardContext, attachment: Attachment) -> Path:
    folder = ctx.services.board.folders.attachments(ctx.board.slug, attachment.card)
    return await attachments.on_disk(ctx.board, folder, attachment)


def _read(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(attachments.LARGEST + 1)


def _sweep(workspaces: list[Path], logs: Path, before: float) -> int:
    for folder in workspaces:
        shutil.rmtree(folder, ignore_errors=True)
    old = [path for path in logs.glob("*.log*") if path.stat().st_mtime < before]
    for path in old:
        path.unlink(missing_ok=True)
    return len(old)
