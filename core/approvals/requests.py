"""Requests for approval: how one is shown, found and decided."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.approvals import audit, grants
from core.approvals.audit import AuditEntry, Decision
from core.base.errors import UserError
from core.base.text import Phrase, Text, block, bold, code, lines
from core.delivery.outbox import find_slot
from core.guard.risks import Risk, ServerCall
from core.platforms.types import Address, Button, ButtonStyle, Caller, IncomingMessage, Post
from core.runs import questions, rows
from core.runs.questions import Questions
from core.services import Services
from core.storage.sqlite import Tx


@dataclass(frozen=True)
class WorkerRequest:
    """The open request of a card's worker, which may be in another home."""

    id: str
    caller: str  # the card
    subject: str


ApprovalRequest = AuditEntry | WorkerRequest


def build_post(request: AuditEntry, asker: Caller, reason: Text, risk: Risk, seconds: int) -> Post:
    once = Button(Phrase("Once"), f"/approve {request.id}", ButtonStyle.GOOD)
    session = Button(Phrase("Session"), f"/approve {request.id} session")
    always = Button(Phrase("Always"), f"/approve {request.id} always")
    deny = Button(Phrase("Deny"), f"/deny {request.id}", ButtonStyle.DANGER)
    scope = Phrase("Session and Always apply only to this exact request, in this directory.")
    if isinstance(risk, ServerCall):
        scope = Phrase("Session and Always apply to this tool with any arguments.")
    text = lines(
        bold(Phrase("Approval needed for {name}", name=asker.name)),
        block(request.subject),
        reason,
        Phrase("Directory: {directory}", directory=code(request.directory)) if request.directory else None,
        Phrase("If approved, it runs outside the sandbox.") if risk.place.on_host and risk.place.confined else None,
        scope
        if request.grantable
        else Phrase("This may do something different each time, so it can be approved only once."),
        Phrase(
            "An admin can answer within {minutes} min, here or with {approve} or {deny}.",
            minutes=-(-seconds // 60),
            approve=code(once.action),
            deny=code(deny.action),
        ),
    )
    return Post(text, ((once, session, always, deny) if request.grantable else (once, deny),))


def decide(services: Services, tx: Tx, request_id: str, decision: Decision, by: Caller, comment: str = "") -> Text:
    """Settle one request, and return the outcome in words."""
    question, request = questions.require_open(tx, request_id), audit.get(tx, request_id)
    if request is None:
        raise UserError("There is no request {id}.", id=request_id)
    if decision in (Decision.SESSION, Decision.ALWAYS):
        if not request.grantable:
            raise UserError("This may do something different each time, so it can be approved only once.")
        grants.add(tx, replace(request, decision=decision))
    query = "UPDATE approvals SET decision = ?, decided_by = ?, decided_at = ? WHERE id = ?"
    tx.run(query, decision, by.id, time.time(), request_id)
    outcome = {
        Decision.ONCE: Phrase("Approved once by {name}.", name=by.name),
        Decision.SESSION: Phrase("Approved for this session by {name}.", name=by.name),
        Decision.ALWAYS: Phrase(
            "Always approved by {name}. To revoke: {command}",
            name=by.name,
            command=code(f"/approvals revoke {request_id}"),
        ),
        Decision.DENIED: Phrase("Denied by {name}.", name=by.name),
    }[decision]
    services.get(Questions).answer(tx, question, comment, outcome)
    return outcome


def quoted_request_id(tx: Tx, message: IncomingMessage) -> str:
    """The id of the request that a message replies to, open or not."""
    slot = find_slot(tx, message.to, message.quote.ref) if message.quote else None
    _, is_question, request_id = (slot or "").partition(questions.SLOT_PREFIX)
    return request_id if is_question else ""


async def list_pending(
    services: Services, chat: Address | None, on_the_board: Sequence[WorkerRequest]
) -> list[ApprovalRequest]:
    """Everywhere, or in one thread. Outside a thread, and with none there, those of the whole chat."""

    def read(tx: Tx) -> list[ApprovalRequest]:
        found: list[ApprovalRequest] = [
            *audit.list_pending(tx),
            *(each for each in on_the_board if not audit.get(tx, each.id)),
        ]
        if chat is None:
            return found
        threads = [(request, _threads_of(tx, request, chat)) for request in found]
        here = [request for request, shown_in in threads if chat.thread in shown_in]
        return here if here or chat.thread else [request for request, shown_in in threads if shown_in]

    return await services.db.read(read)


def _threads_of(tx: Tx, request: ApprovalRequest, chat: Address) -> list[str]:
    """Where in this chat it was asked."""
    run = rows.get(tx, request.run) if isinstance(request, AuditEntry) else None
    while run and run.parent and not run.spec.origin:
        run = rows.get(tx, run.parent)
    origin = run.spec.origin if run else None
    if origin and (origin.platform, origin.chat) == (chat.platform, chat.chat):
        return [origin.thread]
    # It goes to a card's followers, whose slots name their threads, or to a job's chat, or to the admins as a copy.
    ending, place = f"{questions.SLOT_PREFIX}{request.id}", f":{chat.platform}:{chat.chat}:"
    query = "SELECT slot FROM shown WHERE platform = ? AND chat = ? AND instr(slot, ?)"
    slots = [slot for (slot,) in tx.all(query, chat.platform, chat.chat, ending)]
    return [slot.removesuffix(f":{ending}").partition(place)[2] if place in slot else chat.thread for slot in slots]


def format_list(requests: list[ApprovalRequest]) -> Text:
    return lines(*(lines((code(each.id), f" {each.caller}"), block(each.subject)) for each in requests))
