"""The commands for a card's files: its attachments and its workers' log."""

import asyncio
from pathlib import Path
from typing import Annotated

from core.base.errors import UserError
from core.base.files import report_read_errors
from core.base.text import Phrase, block, code, lines
from core.builtin.commands.kanban.context import BoardContext, CardId, board_command
from core.commands.command import Arg, Reply
from core.kanban.cards import attachments, creation
from core.kanban.cards.attachments import Attachment
from core.kanban.cards.card import Json
from core.kanban.cards.transaction import BoardTx
from core.kanban.service import BoardService
from core.platforms.types import Role

MAX_LOG_BYTES_IN_CHAT = 3000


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
    """Attach a file to a card for its worker."""
    if ctx.inbox_event:  # from a chat, only files that the caller's agent may read
        from core.terminals.terminals import Terminals

        files = await ctx.services.get(Terminals).files(ctx.services.profile, ctx.caller, ctx.audience)
        content = await files.read(str(path), attachments.MAX_ATTACHMENT_BYTES)
        await asyncio.to_thread(ctx.services.secrets.check_file, str(path), content)
    else:
        content = await asyncio.to_thread(_read, path)
    added = await ctx.board.with_author(author).write(
        attachments.attach, card, name or path.name, content, content_type
    )
    text = Phrase(
        "Attached {name} to {card} (attachment {number}, {size} bytes)",
        name=added.filename,
        card=code(card),
        number=added.id,
        size=added.size,
    )
    return Reply(text, await _card_json(ctx, card) | {"attachment": added.json(await _local_copy(ctx, added))})


@board_command("attachments")
async def list_attachments(ctx: BoardContext, card: CardId) -> Reply:
    """List a card's files. In a chat, send them."""
    found = {each: await _local_copy(ctx, each) for each in await ctx.board.read(attachments.list_attachments, card)}
    rows = []
    for attachment, path in found.items():
        row = f"{attachment.id}  {attachment.filename}  {attachment.size} B"
        rows.append(row if ctx.inbox_event else f"{row}  {path}")
    data = [each.json(path) for each, path in found.items()]
    return Reply(lines(*rows) or Phrase("No attachments."), data, files=tuple(found.values()))


@board_command("attach-rm")
async def remove_attachment(ctx: BoardContext, number: int) -> Reply:
    """Delete an attachment."""
    removed = await ctx.board.write(attachments.remove, number)
    folder = ctx.services.get(BoardService).folders.attachments(ctx.board.slug, removed.card)
    (folder / removed.filename).unlink(missing_ok=True)
    return Reply(
        Phrase("Deleted {name} from {card}", name=removed.filename, card=code(removed.card)),
        await _card_json(ctx, removed.card),
    )


@board_command("log")
async def log(ctx: BoardContext, card: CardId, *, tail: Annotated[int | None, Arg(metavar="BYTES")] = None) -> Reply:
    """Show the log of a card's workers on this machine."""
    creation.check_range("--tail", tail)
    found = await ctx.board.read(BoardTx.get, card)
    if not ctx.board.actor.may_change(found):
        raise UserError("Only an admin or the creator of {card} can read its log.", card=found.id)
    try:
        content = await asyncio.to_thread(ctx.services.get(BoardService).folders.log(found.board, found.id).read_bytes)
    except FileNotFoundError:
        raise UserError("{card} has no log on this machine.", card=found.id) from None
    if max_bytes := tail or (MAX_LOG_BYTES_IN_CHAT if ctx.inbox_event else None):
        content = content[-max_bytes:]
    text = content.decode(errors="ignore").removesuffix("\n")
    return Reply(block(text), found.json() | {"log": text})


async def _card_json(ctx: BoardContext, card: str) -> Json:
    return (await ctx.board.read(BoardTx.get, card)).json()


async def _local_copy(ctx: BoardContext, attachment: Attachment) -> Path:
    folder = ctx.services.get(BoardService).folders.attachments(ctx.board.slug, attachment.card)
    return await attachments.local_copy(ctx.board, folder, attachment)


def _read(path: Path) -> bytes:
    with report_read_errors(path), path.open("rb") as file:
        return file.read(attachments.MAX_ATTACHMENT_BYTES + 1)
