"""Stores the files attached to cards. They live in the database, and each machine writes a copy when it needs one."""

import asyncio
import itertools
import mimetypes
import os
import re
from dataclasses import dataclass, fields
from pathlib import Path, PurePosixPath

from core.base.errors import UserError
from core.kanban.cards.card import EventKind, Json
from core.kanban.cards.transaction import Board, BoardTx
from core.storage.dialect import fetch_column, fetch_value, insert

MAX_ATTACHMENT_BYTES = 25 * 1024 * 1024
_MAX_NAME_BYTES = 200


@dataclass(frozen=True)
class Attachment:
    """A row of the `attachments` table, without the file's content."""

    id: int
    card: str
    filename: str
    content_type: str | None
    size: int
    uploaded_by: str | None
    created_at: int

    def json(self, stored: Path) -> Json:
        return {name: value for name, value in vars(self).items() if name != "card"} | {"stored_path": str(stored)}


_COLUMNS = ", ".join(field.name for field in fields(Attachment))


def check_size(name: str, size: int) -> None:
    if size > MAX_ATTACHMENT_BYTES:
        raise UserError("{name} is larger than the limit of 25 MiB.", name=name)


async def attach(tx: BoardTx, card_id: str, name: str, content: bytes, content_type: str | None = None) -> Attachment:
    """Attach a file to a card. If the card already has a file of that name, the new one gets a number."""
    check_size(name, len(content))
    card = await tx.lock_for_report(card_id)
    taken = await fetch_column(tx.sql, "SELECT filename FROM attachments WHERE card = $1", card.id)
    filename = _unique_name(name, set(taken))
    (row,) = await insert(
        tx.sql,
        "attachments",
        f"RETURNING {_COLUMNS}",
        card=card.id,
        filename=filename,
        content_type=content_type or mimetypes.guess_type(filename)[0],
        size=len(content),
        uploaded_by=tx.actor.name,
        created_at=tx.now,
        content=content,
    )
    tx.note_content(card, filename)
    await tx.add_event(card, EventKind.ATTACHED, {"filename": filename}, tx.actor.attempt)
    return Attachment(*row)


async def remove(tx: BoardTx, number: int) -> Attachment:
    rows = await tx.sql.all(f"SELECT {_COLUMNS} FROM attachments WHERE id = $1", number)
    if not rows:
        raise UserError("There is no attachment {number}.", number=number)
    attachment = Attachment(*rows[0])
    card = await tx.lock_for_edit(attachment.card)
    await tx.sql.all("DELETE FROM attachments WHERE id = $1", number)
    await tx.add_event(card, EventKind.ATTACHMENT_REMOVED, {"filename": attachment.filename})
    return attachment


async def for_cards(tx: BoardTx, card_ids: list[str]) -> list[Attachment]:
    """Return the attachments of these cards, without checking the actor's rights."""
    query = f"SELECT {_COLUMNS} FROM attachments WHERE card = ANY($1) ORDER BY id"
    return [Attachment(*row) for row in await tx.sql.all(query, card_ids)]


async def list_attachments(tx: BoardTx, card_id: str) -> list[Attachment]:
    return await for_cards(tx, [(await tx.get(card_id)).id])


async def read_content(tx: BoardTx, attachment: Attachment) -> bytes:
    content = await fetch_value(tx.sql, "SELECT content FROM attachments WHERE id = $1", attachment.id)
    if content is None:
        raise UserError("There is no attachment {number}.", number=attachment.id)
    return bytes(content)


async def local_copy(board: Board, folder: Path, attachment: Attachment) -> Path:
    """Return the path of a copy of the attachment in `folder`, writing it if needed.

    A copy has the attachment's size and creation time. If either differs, the copy was edited or belongs to an older
    attachment of the same name, and it is written again.
    """
    path = folder / attachment.filename
    if not path.is_file() or (path.stat().st_size, path.stat().st_mtime) != (attachment.size, attachment.created_at):
        await asyncio.to_thread(_write, path, await board.read(read_content, attachment), attachment.created_at)
    return path


def _write(path: Path, content: bytes, date: int) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}")
    temporary.write_bytes(content)
    os.utime(temporary, (date, date))
    temporary.replace(path)


def _unique_name(given: str, taken: set[str]) -> str:
    base = re.sub(r"[\x00-\x1f\x7f]", "", re.split(r"[/\\]", given)[-1]).strip().lstrip(".")
    if not base or len(base.encode()) > _MAX_NAME_BYTES:
        raise UserError("“{name}” cannot be the name of an attachment.", name=given[:_MAX_NAME_BYTES])
    name = PurePosixPath(base)
    numbered = (f"{name.stem} ({number}){name.suffix}" for number in itertools.count(1))
    return next(each for each in itertools.chain([base], numbered) if each not in taken)
