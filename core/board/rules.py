"""What people and workers can do to a card. Anything else is refused, and changes nothing."""

from collections.abc import Sequence

from core.board import attempts, links
from core.board.attempts import ExitKind
from core.board.cards import GUEST, STATUS_NAMES, AttemptOutcome, BlockKind, Card, EventKind, Json, Status, encoded
from core.board.desk import Desk
from core.board.drafts import check_names, profile_name
from core.board.reasons import Reason
from core.chat.vocabulary import Role
from core.refusal import Refusal
from core.storage.portable import first, insert
from core.text import joined

_FORGIVEN = {"failures": 0, "violations": 0}


def require(card: Card, *statuses: Status) -> None:
    if card.status not in statuses:
        wanted = joined(", ", (STATUS_NAMES[status] for status in statuses if status != "review"))
        raise Refusal(
            "{card} is {status}. For that it must be one of: {wanted}.",
            card=card.id,
            status=STATUS_NAMES[card.status],
            wanted=wanted,
        )


async def comment(desk: Desk, card_id: str, body: str) -> Card:
    if not body.strip():
        raise Refusal("A comment needs some text.")
    card = await desk.see(card_id, lock=True)
    await _remark(desk, card, "", body.strip())
    return card


async def assign(
    desk: Desk, card_id: str, profile: str, *, reclaiming: bool = False, reason: str | None = None
) -> Card:
    card, assignee = await desk.own(card_id), profile_name(profile)
    check_names(assignee)
    if card.status == "running" and not reclaiming:
        raise Refusal("{card} is running. Use `kanban reassign --reclaim` to take it from its worker.", card=card.id)
    if card.status == "running":
        card = await reclaim(desk, card.id, reason)
    if assignee != card.assignee:
        await desk.change(card, assignee=assignee, not_before=None, **_FORGIVEN)
    await desk.note(card, EventKind.ASSIGNED, {"assignee": assignee})
    return card


async def reclaim(desk: Desk, card_id: str, reason: str | None) -> Card:
    card = await desk.own(card_id)
    require(card, "running")
    await attempts.release(desk, card, ExitKind.RECLAIMED, reason, manual=True)
    await desk.change(card, **_FORGIVEN)
    return card


async def complete(
    desk: Desk,
    card_id: str,
    *,
    result: str | None = None,
    summary: str | None = None,
    metadata: Json | None = None,
    artifacts: Sequence[str] = (),
) -> Card:
    """`artifacts` names attachments that go to the card's subscribers. A verifier's failing verdict blocks instead."""
    card, summary = await desk.hold(card_id), summary or result
    require(card, "ready", "review", "running", "blocked")
    if card.gated and not _passes(desk, metadata or {}):
        reason = summary or Reason.NOT_PASSED.stored
        attempt = await attempts.end(desk, card, AttemptOutcome.BLOCKED, summary=reason, metadata=metadata)
        await desk.move(card, "blocked", reason=reason)
        await desk.note(card, EventKind.BLOCKED, {"reason": reason, "kind": None}, attempt)
        return card
    attempt = await attempts.end(desk, card, AttemptOutcome.COMPLETED, summary=summary, metadata=metadata)
    await desk.move(card, "done", result=result, completed_at=desk.now, block_cause=None, **_FORGIVEN)
    payload = {"summary": summary, "result_len": len(result or ""), "artifacts": list(artifacts)}
    await desk.note(card, EventKind.COMPLETED, payload, attempt)
    await links.wake_children(desk, card)
    return card


def _passes(desk: Desk, metadata: Json) -> bool:
    """A person who completes a verifier's card with no verdict has overruled it."""
    if "gate" not in metadata and desk.actor.attempt is not None:
        raise Refusal('Put your verdict in metadata: {passing} or "fail".', passing='{"gate": "pass"}')
    return str(metadata.get("gate", "pass")).strip().lower() == "pass"


async def edit(desk: Desk, card_id: str, result: str, summary: str | None, metadata: Json | None) -> Card:
    card = await desk.own(card_id)
    require(card, "done")
    await desk.change(card, result=result)
    last = await first(desk.tx, "SELECT max(id) FROM attempts WHERE card = $1 AND outcome = 'completed'", card.id)
    if last is None:
        last = await attempts.end(desk, card, AttemptOutcome.COMPLETED, summary=summary or result, metadata=metadata)
    else:
        query = "UPDATE attempts SET summary = $2, metadata = coalesce($3, metadata) WHERE id = $1"
        await desk.tx.all(query, last, summary or result, encoded(metadata))
    await desk.note(
        card, EventKind.EDITED, {"fields": ["result", "summary", *["metadata"] * (metadata is not None)]}, last
    )
    return card


async def block(desk: Desk, card_id: str, reason: str | None, kind: BlockKind | None = None) -> Card:
    card = await desk.hold(card_id)
    require(card, "ready", "review", "running")
    await _remark(desk, card, "BLOCKED: ", reason)
    attempt = await attempts.end(desk, card, AttemptOutcome.BLOCKED, summary=reason)
    cause = kind or f"reason: {reason or ''}"
    if kind == "dependency" and await links.open_parents(desk, card):  # waiting for real work is never a loop
        event = EventKind.DEPENDENCY_WAIT
        await desk.move(card, "todo", reason=reason, block_cause=None)
    elif cause == card.block_cause:
        event = EventKind.BLOCK_LOOP_DETECTED
        await desk.move(card, "triage", reason=reason, held=True)
    else:
        event = EventKind.DEPENDENCY_WAIT if kind == "dependency" else EventKind.BLOCKED
        await desk.move(card, "todo" if kind == "dependency" else "blocked", reason=reason, block_cause=cause)
    await desk.note(card, event, {"reason": reason, "kind": kind}, attempt)
    return card


async def schedule(desk: Desk, card_id: str, reason: str | None) -> Card:
    card = await desk.own(card_id)
    require(card, "todo", "ready", "review", "running", "blocked")
    await _park(desk, card, reason)
    return card


async def park_all(desk: Desk, owner: str, chat: str | None = None) -> None:
    """The unfinished cards, on every board, of someone who is no longer admitted. `unblock` lets each go on."""
    where = "owner = $1 AND chat = coalesce($2, chat) AND status NOT IN ('done', 'archived', 'scheduled')"
    for card in await desk.cards(f"{where} ORDER BY seq FOR UPDATE", owner, chat):
        await _park(desk, card, Reason.NOT_ADMITTED.stored)


async def demote_all(desk: Desk, owner: str, chat: str) -> None:
    """A worker keeps the role that it started with, so those that are running must start again."""
    for card in await desk.cards("owner = $1 AND chat = $2 AND role = 'admin' ORDER BY seq FOR UPDATE", owner, chat):
        await desk.change(card, role=Role.MEMBER.value)
        if card.status == "running":
            await attempts.release(desk, card, ExitKind.RECLAIMED, Reason.DEMOTED.stored)


async def _park(desk: Desk, card: Card, reason: str | None) -> None:
    await _remark(desk, card, "SCHEDULED: ", reason)
    attempt = await attempts.end(desk, card, AttemptOutcome.SCHEDULED, summary=reason)
    await desk.move(card, "scheduled", reason=reason)
    await desk.note(card, EventKind.SCHEDULED, {"reason": reason}, attempt)


async def unblock(desk: Desk, card_id: str, reason: str | None = None) -> Card:
    card = await desk.own(card_id)
    if card.status == "running":
        raise Refusal(
            "{card} is claimed, not blocked. `kanban reclaim {card}` gives it to the dispatcher.", card=card.id
        )
    require(card, "blocked", "scheduled")
    await _remark(desk, card, "UNBLOCK: ", reason)
    await _resume(desk, card)
    return card


async def answer(desk: Desk, card_id: str, text: str) -> tuple[Card, bool]:
    """Comment on a card. If it was waiting for a person who may change it, let it go on, and say so."""
    card = await comment(desk, card_id, text)
    resumes = waits_for_a_person(card) and desk.actor.may_change(card)
    if resumes:
        await _resume(desk, card)
    return card, resumes


async def resume(desk: Desk, card_id: str) -> Card:
    """Like `unblock`, and also for a card that was blocked so often that it is in triage."""
    card = await desk.own(card_id)
    if not waits_for_a_person(card):
        require(card, "blocked", "scheduled")
    await _resume(desk, card)
    return card


def waits_for_a_person(card: Card) -> bool:
    return card.status == "blocked" or (card.status == "triage" and bool(card.held))


async def promote(desk: Desk, card_id: str, reason: str | None, *, force: bool = False, dry_run: bool = False) -> Card:
    card = await desk.own(card_id)
    require(card, "todo", "blocked", "triage")
    waiting = await links.open_parents(desk, card)
    if waiting and not force:
        raise Refusal("{card} waits for {parents}. --force starts it anyway.", card=card.id, parents=", ".join(waiting))
    if not dry_run:
        await desk.move(card, "ready", forced=bool(waiting), **_FORGIVEN)
        await desk.note(card, EventKind.PROMOTED_MANUAL, {"actor": desk.actor.name, "reason": reason, "forced": force})
    return card


async def archive(desk: Desk, card_id: str) -> Card:
    card = await desk.own(card_id)
    if card.status == "archived":
        raise Refusal("{card} is archived already.", card=card.id)
    await _shelve(desk, card)
    await links.wake_children(desk, card)
    return card


async def cancel(desk: Desk, card_id: str) -> list[Card]:
    """Archive what is unfinished of a card and its plan, and what waits for that, which archiving would release."""
    await desk.tx.lock("links")
    await desk.own(card_id)
    steps = [card for card in await desk.cards("id = $1 OR plan = $1", card_id) if card.is_open]
    doomed = {card.id for card in steps}.union(*[await links.descendants(desk, card) for card in steps])
    cards = [card for card in await desk.cards("id = ANY($1) ORDER BY seq FOR UPDATE", list(doomed)) if card.is_open]
    if not cards:
        raise Refusal("Nothing is left of {card} to cancel.", card=card_id)
    if not all(map(desk.actor.may_change, cards)):
        raise Refusal("Someone else's card depends on {card}, so only an admin can cancel it.", card=card_id)
    for card in cards:
        await _shelve(desk, card)
    for card in cards:
        await links.wake_children(desk, card)
    return cards


async def erase(desk: Desk, card_id: str) -> Card:
    card = await desk.own(card_id)
    require(card, "archived")
    await desk.tx.all("DELETE FROM cards WHERE id = $1", card.id)
    return card


async def _shelve(desk: Desk, card: Card) -> None:
    attempt = await attempts.end(desk, card, AttemptOutcome.RECLAIMED, error=Reason.CARD_ARCHIVED.stored)
    await desk.move(card, "archived")
    await desk.note(card, EventKind.ARCHIVED, None, attempt)


async def _resume(desk: Desk, card: Card) -> None:
    await desk.move(card, "todo" if await links.open_parents(desk, card) else "ready", **_FORGIVEN)
    await desk.note(card, EventKind.UNBLOCKED)


async def _remark(desk: Desk, card: Card, label: str, text: str | None) -> None:
    if text:
        body, author = label + text, desk.actor.name + ("" if desk.actor.may_change(card) else GUEST)
        await insert(desk.tx, "comments", card=card.id, author=author, body=body, created_at=desk.now)
        await desk.note(card, EventKind.COMMENTED, {"author": author, "len": len(body)})
