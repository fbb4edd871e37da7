"""Requests for approval: how one is shown, found and decided."""

import time
from dataclasses import dataclass, replace

from core.approvals import audit, grants
from core.approvals.audit import Decision, Entry
from core.approvals.risks import Risk, ServerCall
from core.chat.vocabulary import Address, Button, Caller, Post, Said, Tone
from core.delivery.outbox import slot_of
from core.refusal import Refusal
from core.runs import questions, rows
from core.services import Services
from core.storage.sqlite import Tx
from core.text import Phrase, Text, block, bold, code, lines


@dataclass(frozen=True)
class Waiting:
    """An open request, of this home or of a card's worker in another."""

    id: str
    caller: str  # or the card
    subject: str


def post(request: Entry, asker: Caller, reason: Text, risk: Risk, seconds: int) -> Post:
    once = Button(Phrase("Once"), f"/approve {request.id}", Tone.GOOD)
    session = Button(Phrase("Session"), f"/approve {request.id} session")
    always = Button(Phrase("Always"), f"/approve {request.id} always")
    deny = Button(Phrase("Deny"), f"/deny {request.id}", Tone.DANGER)
    scope = Phrase("Session and Always cover exactly this, in this directory.")
    if isinstance(risk, ServerCall):
        scope = Phrase("Session and Always cover this tool, whatever its arguments.")
    text = lines(
        bold(Phrase("Approval needed for {name}", name=asker.name)),
        block(request.subject),
        reason,
        Phrase("Directory: {directory}", directory=code(request.directory)) if request.directory else None,
        Phrase("If approved, it runs outside the sandbox.") if risk.place.on_host and risk.place.confined else None,
        scope if request.grantable else Phrase("What it does can change, so it can be approved only once."),
        Phrase(
            "An admin can answer within {minutes} min, also with {approve} or {deny}.",
            minutes=-(-seconds // 60),
            approve=code(once.action),
            deny=code(deny.action),
        ),
    )
    return Post(text, ((once, session, always, deny) if request.grantable else (once, deny),))


def decide(services: Services, tx: Tx, request_id: str, decision: Decision, by: Caller, remark: str = "") -> Text:
    """Settle one request, and return the outcome in words."""
    question, request = questions.still_open(tx, request_id), audit.get(tx, request_id)
    if request is None:
        raise Refusal("There is no request {id}.", id=request_id)
    if decision in (Decision.SESSION, Decision.ALWAYS):
        if not request.grantable:
            raise Refusal("What it does can change, so it can be approved only once.")
        grants.add(tx, replace(request, decision=decision))
    query = "UPDATE approvals SET decision = ?, decided_by = ?, decided_at = ? WHERE id = ?"
    tx.run(query, decision, by.id, time.time(), request_id)
    outcome = {
        Decision.ONCE: Phrase("Approved once by {name}.", name=by.name),
        Decision.SESSION: Phrase("Approved for this session by {name}.", name=by.name),
        Decision.ALWAYS: Phrase(
            "Always approved by {name}. To take that back: {command}",
            name=by.name,
            command=code(f"/approvals revoke {request_id}"),
        ),
        Decision.DENIED: Phrase("Denied by {name}.", name=by.name),
    }[decision]
    services.questions.answer(tx, question, remark, outcome)
    return outcome


def quoted_in(tx: Tx, said: Said) -> Entry | None:
    """The request that a message replies to, open or not."""
    slot = slot_of(tx, said.to, said.quote.ref) if said.quote else None
    return audit.get(tx, slot.rpartition(questions.SLOT_PREFIX)[2]) if slot else None


def pending_in(tx: Tx, chat: Address) -> list[Entry]:
    """Those of this thread. Outside a thread, and with none there, those of the whole chat."""
    threads = [(request, _thread_of(tx, request, chat)) for request in audit.pending(tx)]
    here = [request for request, thread in threads if thread == chat.thread]
    return here if here or chat.thread else [request for request, thread in threads if thread is not None]


def _thread_of(tx: Tx, request: Entry, chat: Address) -> str | None:
    """None if it was not asked in this chat."""
    run = rows.get(tx, request.run)
    while run and run.parent and not run.work.origin:
        run = rows.get(tx, run.parent)
    origin = run.work.origin if run else None
    if origin and (origin.platform, origin.chat) == (chat.platform, chat.chat):
        return origin.thread
    # A card's request goes to whichever chats follow the card, and a job's to its own.
    query = "SELECT 1 FROM shown WHERE platform = ? AND chat = ? AND instr(slot, ?)"
    return chat.thread if tx.one(query, chat.platform, chat.chat, questions.SLOT_PREFIX + request.id) else None


def listing(requests: list[Entry]) -> Text:
    return lines(*(lines((code(each.id), f" {each.caller}"), block(each.subject)) for each in requests))
