"""Finds and decides approval requests."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.approvals import audit, grants
from core.approvals.audit import AuditEntry, Decision
from core.base.errors import UserError
from core.base.text import Phrase, Text, block, code, lines
from core.delivery.outbox import find_slot
from core.platforms.incoming import IncomingMessage
from core.platforms.types import Address, Caller
from core.runs import questions, rows
from core.runs.questions import Questions
from core.services import Services
from core.storage.sqlite import Tx


@dataclass(frozen=True)
class WorkerRequest:
    """A pending request from a card's worker, which may be running in another Talaria home."""

    id: str
    caller: str  # the card
    subject: str


ApprovalRequest = AuditEntry | WorkerRequest


def decide(services: Services, tx: Tx, request_id: str, decision: Decision, by: Caller, comment: str = "") -> Text:
    """Record a decision on one request, answer its question, and return a description of the outcome."""
    question, request = questions.require_open(tx, request_id), audit.get(tx, request_id)
    if request is None:
        raise UserError("There is no request {id}.", id=request_id)
    admin_may_decide = decision is Decision.DENIED or not question.body.only_caller
    if not ((by.is_admin and admin_may_decide) or (question.body.for_caller and by.id == request.caller)):
        raise UserError("That question is for someone else to answer.")
    if decision in (Decision.SESSION, Decision.ROOM, Decision.ALWAYS):
        if not request.grantable:
            raise UserError("This may do something different each time, so it can be approved only once.")
        grants.add(tx, replace(request, decision=decision))
    query = "UPDATE approvals SET decision = ?, decided_by = ?, decided_at = ? WHERE id = ?"
    tx.run(query, decision, by.id, time.time(), request_id)
    revoke_command = code(f"/approvals revoke {request_id}")
    outcome = {
        Decision.ONCE: Phrase("Approved once by {name}.", name=by.name),
        Decision.SESSION: Phrase("Approved for this session by {name}.", name=by.name),
        Decision.ROOM: Phrase("Approved here by {name}. To revoke: {command}", name=by.name, command=revoke_command),
        Decision.ALWAYS: Phrase(
            "Always approved by {name}. To revoke: {command}", name=by.name, command=revoke_command
        ),
        Decision.DENIED: Phrase("Denied by {name}.", name=by.name),
    }[decision]
    services.get(Questions).answer(tx, question, comment, outcome)
    return outcome


def quoted_request_id(tx: Tx, message: IncomingMessage) -> str:
    """Return the id of the request that a message replies to, whether or not it is pending, or ""."""
    slot = find_slot(tx, message.to, message.quote.ref) if message.quote else None
    _, is_question, request_id = (slot or "").partition(questions.SLOT_PREFIX)
    return request_id if is_question else ""


async def list_pending(
    services: Services, chat: Address | None, worker_requests: Sequence[WorkerRequest]
) -> list[ApprovalRequest]:
    """Return the pending requests that were shown in `chat`'s thread, or all of them if `chat` is None.

    If `chat` has no thread and no request was shown there, return those from any of the chat's threads.
    """

    def read(tx: Tx) -> list[ApprovalRequest]:
        found: list[ApprovalRequest] = [
            *audit.list_pending(tx),
            *(request for request in worker_requests if not audit.get(tx, request.id)),
        ]
        if chat is None:
            return found
        threads = [(request, _threads_of(tx, request, chat)) for request in found]
        here = [request for request, shown_in in threads if chat.thread in shown_in]
        if here or chat.thread:
            return here
        return [request for request, shown_in in threads if shown_in]

    return await services.db.read(read)


def _threads_of(tx: Tx, request: ApprovalRequest, chat: Address) -> list[str]:
    """Return the threads of this chat in which the request was shown."""
    run = rows.get(tx, request.run) if isinstance(request, AuditEntry) else None
    while run and run.parent and not run.spec.origin:
        run = rows.get(tx, run.parent)
    origin = run.spec.origin if run else None
    if origin and (origin.platform, origin.chat) == (chat.platform, chat.chat):
        return [origin.thread]
    # The run did not start in this chat. The request may still have been posted here: for a card's subscribers (then
    # the slot names the thread), for a job that delivers here, or as a copy for the admins.
    suffix, place = f"{questions.SLOT_PREFIX}{request.id}", f":{chat.platform}:{chat.chat}:"
    query = "SELECT slot FROM shown WHERE platform = ? AND chat = ? AND instr(slot, ?)"
    slots = [slot for (slot,) in tx.all(query, chat.platform, chat.chat, suffix)]
    return [slot.removesuffix(f":{suffix}").partition(place)[2] if place in slot else chat.thread for slot in slots]


def format_list(requests: list[ApprovalRequest]) -> Text:
    return lines(*(lines((code(request.id), f" {request.caller}"), block(request.subject)) for request in requests))
