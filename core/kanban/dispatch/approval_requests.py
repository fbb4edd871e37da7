"""Passes a worker's approval requests to the chats that follow its card, and their answers back to its machine."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from core.approvals.requests import WorkerRequest
from core.base.errors import UserError
from core.base.text import plain_text
from core.delivery.outbox import OutboxMessage
from core.kanban.cards.card import Card, EventKind
from core.kanban.cards.reasons import AWAITING_APPROVAL
from core.kanban.cards.transaction import BoardTx
from core.kanban.dispatch.tick import Lease
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.platforms.types import Caller, Role
from core.runs.questions import SLOT_PREFIX
from core.services import Services
from core.storage import records
from core.storage.dialect import AsyncTx, insert


@dataclass(frozen=True)
class WorkerPost:
    """A message from a worker that is not on the board yet: a row of `card_posts`, with the worker's card."""

    id: int
    run: int
    card: str
    attempt: int
    slot: str
    parcel: str  # an `OutboxMessage` as JSON


@dataclass(frozen=True)
class OpenRequest:
    """A worker's request, with the message that its chats were shown."""

    id: str
    card: Card
    message: OutboxMessage


@dataclass(frozen=True)
class ApprovalAnswer:
    """An answer to a worker's approval request, for the worker's machine to apply."""

    request: str
    lease: Lease
    line: str  # the command that answers it, without its slash
    caller: Caller


async def publish(sql: AsyncTx, posts: Sequence[WorkerPost]) -> None:
    """Add workers' posts to their cards as events.

    A post with buttons opens an approval request, and a later post without buttons in the same slot closes it.
    While one is open, the card's reason says so.
    """
    tx = BoardTx(sql, DEFAULT_BOARD)
    for post in posts:
        message, slot, attempt = json.loads(post.parcel), post.slot, post.attempt
        request = slot.removeprefix(SLOT_PREFIX)
        for card in await tx.select_cards("id = $1 FOR UPDATE", post.card):
            if message.get("keys"):
                await insert(sql, "requests", "ON CONFLICT DO NOTHING", id=request, card=card.id, attempt=attempt)
            else:
                await sql.all("DELETE FROM requests WHERE id = $1", request)
            if card.attempt == attempt:
                is_waiting = await sql.all("SELECT 1 FROM requests WHERE card = $1 AND attempt = $2", card.id, attempt)
                await tx.update(card, reason=plain_text(AWAITING_APPROVAL) if is_waiting else None)
            await tx.add_event(
                card, EventKind.WORKER_SAID, {"text": message["body"]["text"], "slot": slot, "parcel": message}, attempt
            )


async def list_open(sql: AsyncTx) -> list[OpenRequest]:
    """Return the requests that have no answer yet, oldest first."""
    query = """
        SELECT r.id, r.card, payload FROM requests AS r JOIN cards ON cards.id = r.card AND cards.attempt = r.attempt
        JOIN events ON events.card = r.card AND kind = $1 WHERE answer IS NULL ORDER BY events.id
    """
    requests = []
    for request, card_id, stored in await sql.all(query, EventKind.WORKER_SAID):
        payload = json.loads(stored)
        if payload["slot"] == SLOT_PREFIX + request:
            (card,) = await BoardTx(sql, DEFAULT_BOARD).select_cards("id = $1", card_id)
            requests.append(OpenRequest(request, card, records.load(OutboxMessage, json.dumps(payload["parcel"]))))
    return requests


async def store_answer(tx: AsyncTx, request: str, line: str, caller: Caller) -> bool:
    """Store the first answer to a request, or return False if there is no such request.

    The worker's machine then runs the command `line` with this caller's rights.
    """
    answer = json.dumps({"line": line, "caller": [caller.id, caller.name, caller.role]})
    query = "SELECT answer, attempt IN (SELECT attempt FROM cards WHERE cards.id = card) FROM requests WHERE id = $1"
    rows = await tx.all(f"{query} FOR UPDATE", request)
    if not rows:
        return False
    earlier_answer, is_current = rows[0]
    if not is_current:
        raise UserError("That was cancelled, because the task that asked has ended.")
    if earlier_answer:
        raise UserError("That has already been answered.")
    await tx.all("UPDATE requests SET answer = $2 WHERE id = $1", request, answer)
    tx.notify_on_commit = True
    return True


async def list_answers(tx: AsyncTx, attempts: list[int]) -> list[ApprovalAnswer]:
    found = []
    for row in await tx.all("SELECT * FROM requests WHERE answer IS NOT NULL AND attempt = ANY($1)", attempts):
        answer = json.loads(row["answer"])
        person, name, role = answer["caller"]
        found.append(
            ApprovalAnswer(row["id"], (row["card"], row["attempt"]), answer["line"], Caller(person, name, Role(role)))
        )
    return found


async def reopen(tx: AsyncTx, request: str) -> None:
    """Clear an answer that was rejected, so that the request can be answered again."""
    await tx.all("UPDATE requests SET answer = NULL WHERE id = $1", request)


async def open_worker_requests(services: Services) -> list[WorkerRequest]:
    """Return the open approval requests of card workers, in any home.

    The list is empty while the board is unreachable, so that this home's own requests can still be answered.
    """
    with contextlib.suppress(UserError):
        if (store := services.get(BoardService).store).exists:
            return [
                WorkerRequest(each.id, each.card.id, each.message.body.text) for each in await store.read(list_open)
            ]
    return []


async def forward_to_worker(services: Services, request: str, line: str, caller: Caller) -> bool:
    """Pass a command that answers a worker's request to that worker's home. False if there is no such request."""
    store = services.get(BoardService).store
    return store.exists and await store.write(lambda tx: store_answer(tx, request, line, caller))
