"""Carries a worker's request for approval to the chats that follow its card, and the answer back to its machine."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from core.approvals.requests import WorkerRequest
from core.base.errors import UserError
from core.kanban.cards.card import DEFAULT_BOARD, EventKind
from core.kanban.cards.transaction import BoardTx
from core.kanban.dispatch.tick import Lease
from core.kanban.service import BoardService
from core.platforms.types import Caller, Role
from core.runs.questions import SLOT_PREFIX
from core.services import Services
from core.storage.dialect import AsyncTx, insert


@dataclass(frozen=True)
class WorkerPost:
    """A row of `card_posts`, with its worker's."""

    id: int
    run: int
    card: str
    attempt: int
    slot: str
    parcel: str


@dataclass(frozen=True)
class ApprovalAnswer:
    request: str
    lease: Lease
    line: str  # the command that answers it, without its slash
    caller: Caller


async def publish(tx: AsyncTx, remarks: Sequence[WorkerPost]) -> None:
    """A request is open for as long as its slot shows buttons."""
    desk = BoardTx(tx, DEFAULT_BOARD)
    for remark in remarks:
        parcel, slot, attempt = json.loads(remark.parcel), remark.slot, remark.attempt
        request = slot.removeprefix(SLOT_PREFIX)
        for card in await desk.select_cards("id = $1 FOR UPDATE", remark.card):
            if parcel.get("keys"):
                await insert(tx, "requests", "ON CONFLICT DO NOTHING", id=request, card=card.id, attempt=attempt)
            else:
                await tx.all("DELETE FROM requests WHERE id = $1", request)
            await desk.add_event(
                card, EventKind.WORKER_SAID, {"text": parcel["body"]["text"], "slot": slot, "parcel": parcel}, attempt
            )


async def list_unanswered(tx: AsyncTx) -> list[WorkerRequest]:
    """Each with the text that its chats were shown."""
    query = """
        SELECT r.id, r.card, payload FROM requests AS r JOIN cards ON cards.id = r.card AND cards.attempt = r.attempt
        JOIN events ON events.card = r.card AND kind = $1 WHERE answer IS NULL ORDER BY events.id
    """
    said = [
        (request, card, json.loads(payload)) for request, card, payload in await tx.all(query, EventKind.WORKER_SAID)
    ]
    return [
        WorkerRequest(request, card, it["text"]) for request, card, it in said if it["slot"] == SLOT_PREFIX + request
    ]


async def store_answer(tx: AsyncTx, request: str, line: str, caller: Caller) -> bool:
    """The first answer counts. The worker's machine runs it with this caller's rights."""
    answer = json.dumps({"line": line, "caller": [caller.id, caller.name, caller.role]})
    query = "SELECT answer, attempt IN (SELECT attempt FROM cards WHERE cards.id = card) FROM requests WHERE id = $1"
    for earlier, is_current in await tx.all(f"{query} FOR UPDATE", request):
        if not is_current:
            raise UserError("That was cancelled, because the task that asked has ended.")
        if earlier:
            raise UserError("That has already been answered.")
        await tx.all("UPDATE requests SET answer = $2 WHERE id = $1", request, answer)
        tx.notify_on_commit = True
        return True
    return False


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
    """Its answer was refused, so it can take another."""
    await tx.all("UPDATE requests SET answer = NULL WHERE id = $1", request)


async def open_worker_requests(services: Services) -> list[WorkerRequest]:
    """Return the open approval requests of card workers, in any home.

    The list is empty while the board is unreachable, so that this home's own requests can still be answered.
    """
    with contextlib.suppress(UserError):
        if (store := services.get(BoardService).store).exists:
            return await store.read(list_unanswered)
    return []


async def forward_to_worker(services: Services, request: str, line: str, caller: Caller) -> bool:
    """Pass a command that answers a worker's request to that worker's home. False if there is no such request."""
    store = services.get(BoardService).store
    return store.exists and await store.write(lambda tx: store_answer(tx, request, line, caller))
