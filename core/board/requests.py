"""Carries a worker's request for approval to the chats that follow its card, and the answer back to its machine."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from core.approvals.requests import Waiting
from core.board.cards import DEFAULT_BOARD, EventKind
from core.board.desk import Desk
from core.board.dispatch import Lease
from core.board.service import BoardService
from core.chat.vocabulary import Caller, Role
from core.refusal import Refusal
from core.runs.questions import SLOT_PREFIX
from core.services import Services
from core.storage.portable import Tx, insert


@dataclass(frozen=True)
class Remark:
    """A row of `card_posts`, with its worker's."""

    id: int
    run: int
    card: str
    attempt: int
    slot: str
    parcel: str


@dataclass(frozen=True)
class Answer:
    request: str
    lease: Lease
    line: str  # the command that answers it, without its slash
    caller: Caller


async def publish(tx: Tx, remarks: Sequence[Remark]) -> None:
    """A request is open for as long as its slot shows buttons."""
    desk = Desk(tx, DEFAULT_BOARD)
    for remark in remarks:
        parcel, slot, attempt = json.loads(remark.parcel), remark.slot, remark.attempt
        request = slot.removeprefix(SLOT_PREFIX)
        for card in await desk.cards("id = $1 FOR UPDATE", remark.card):
            if parcel.get("keys"):
                await insert(tx, "requests", "ON CONFLICT DO NOTHING", id=request, card=card.id, attempt=attempt)
            else:
                await tx.all("DELETE FROM requests WHERE id = $1", request)
            await desk.note(
                card, EventKind.WORKER_SAID, {"text": parcel["body"]["text"], "slot": slot, "parcel": parcel}, attempt
            )


async def unanswered(tx: Tx) -> list[Waiting]:
    """Each with the text that its chats were shown."""
    query = """
        SELECT r.id, r.card, payload FROM requests AS r JOIN cards ON cards.id = r.card AND cards.attempt = r.attempt
        JOIN events ON events.card = r.card AND kind = $1 WHERE answer IS NULL ORDER BY events.id
    """
    said = [
        (request, card, json.loads(payload)) for request, card, payload in await tx.all(query, EventKind.WORKER_SAID)
    ]
    return [Waiting(request, card, it["text"]) for request, card, it in said if it["slot"] == SLOT_PREFIX + request]


async def carry(tx: Tx, request: str, line: str, caller: Caller) -> bool:
    """The first answer counts. The worker's machine runs it with this caller's rights."""
    answer = json.dumps({"line": line, "caller": [caller.id, caller.name, caller.role]})
    query = "SELECT answer, attempt IN (SELECT attempt FROM cards WHERE cards.id = card) FROM requests WHERE id = $1"
    for earlier, is_current in await tx.all(f"{query} FOR UPDATE", request):
        if not is_current:
            raise Refusal("That was cancelled, because the task that asked has ended.")
        if earlier:
            raise Refusal("That has already been answered.")
        await tx.all("UPDATE requests SET answer = $2 WHERE id = $1", request, answer)
        tx.news = True
        return True
    return False


async def answers(tx: Tx, attempts: list[int]) -> list[Answer]:
    found = []
    for row in await tx.all("SELECT * FROM requests WHERE answer IS NOT NULL AND attempt = ANY($1)", attempts):
        answer = json.loads(row["answer"])
        person, name, role = answer["caller"]
        found.append(Answer(row["id"], (row["card"], row["attempt"]), answer["line"], Caller(person, name, Role(role))))
    return found


async def reopen(tx: Tx, request: str) -> None:
    """Its answer was refused, so it can take another."""
    await tx.all("UPDATE requests SET answer = NULL WHERE id = $1", request)


async def unanswered_on_board(services: Services) -> list[Waiting]:
    """Return the open approval requests of card workers, in any home.

    The list is empty while the board is unreachable, so that this home's own requests can still be answered.
    """
    with contextlib.suppress(Refusal):
        if (store := services.get(BoardService).store).exists:
            return await store.read(unanswered)
    return []


async def forward_to_worker(services: Services, request: str, line: str, caller: Caller) -> bool:
    """Pass a command that answers a worker's request to that worker's home. False if there is no such request."""
    store = services.get(BoardService).store
    return store.exists and await store.write(lambda tx: carry(tx, request, line, caller))
