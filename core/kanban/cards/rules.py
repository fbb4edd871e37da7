"""The operations that people and workers can perform on a card. One that is not allowed changes nothing."""

from collections.abc import Sequence

from core.base.errors import UserError
from core.base.text import join_text
from core.kanban.cards import attempts, checkouts, links, pull_requests, subscriptions
from core.kanban.cards.attempts import ExitKind
from core.kanban.cards.card import (
    GUEST_SUFFIX,
    STATUS_NAMES,
    AttemptOutcome,
    BlockKind,
    Card,
    EventKind,
    Json,
    Status,
    encode_json,
)
from core.kanban.cards.creation import check_names, profile_name
from core.kanban.cards.reasons import EndReason
from core.kanban.cards.subscriptions import Subscriber
from core.kanban.cards.transaction import BoardTx
from core.platforms.audience import Audience
from core.platforms.types import Role
from core.storage.dialect import fetch_value, insert

_RESET_FAILURES = {"failures": 0, "violations": 0}


def require_status(card: Card, *statuses: Status) -> None:
    if card.status not in statuses:
        wanted = join_text(", ", (STATUS_NAMES[status] for status in statuses if status != "review"))
        raise UserError(
            "{card} is {status}. For that it must be one of: {wanted}.",
            card=card.id,
            status=STATUS_NAMES[card.status],
            wanted=wanted,
        )


async def comment(tx: BoardTx, card_id: str, body: str) -> Card:
    if not body.strip():
        raise UserError("A comment needs some text.")
    card = await tx.get(card_id, lock=True)
    tx.actor.check_may_write_on(card)
    await _add_comment(tx, card, "", body.strip())
    return card


async def assign(
    tx: BoardTx, card_id: str, profile: str, *, reclaiming: bool = False, reason: str | None = None
) -> Card:
    card, assignee = await tx.lock_for_edit(card_id), profile_name(profile)
    check_names(assignee)
    if card.status == "running" and not reclaiming:
        raise UserError("{card} is running. Use `kanban reassign --reclaim` to take it from its worker.", card=card.id)
    if card.status == "running":
        card = await reclaim(tx, card.id, reason)
    if assignee != card.assignee:
        await tx.update(card, assignee=assignee, not_before=None, **_RESET_FAILURES)
    await tx.add_event(card, EventKind.ASSIGNED, {"assignee": assignee})
    return card


async def start(tx: BoardTx, card_id: str, profile: str) -> Card:
    """Assign a card, unless someone already has."""
    card = await tx.lock_for_edit(card_id)
    return card if card.assignee else await assign(tx, card_id, profile)


async def reclaim(tx: BoardTx, card_id: str, reason: str | None) -> Card:
    card = await tx.lock_for_edit(card_id)
    require_status(card, "running")
    tx.note_content(card, reason)
    await attempts.release(tx, card, ExitKind.RECLAIMED, reason, manual=True)
    await tx.update(card, **_RESET_FAILURES)
    return card


async def complete(
    tx: BoardTx,
    card_id: str,
    *,
    result: str | None = None,
    summary: str | None = None,
    metadata: Json | None = None,
    artifacts: Sequence[str] = (),
) -> Card:
    """Mark a card as done.

    `artifacts` names the attachments to send to its subscribers. A verifier's card with a failing verdict is blocked
    instead. If its worker has missed a reply, it is queued again, or gets a round if it has a pull request.
    """
    card, summary = await tx.lock_for_report(card_id), summary or result
    require_status(card, "ready", "review", "running", "blocked")
    if card.repo and await _would_strand_commits(tx, card):
        raise UserError(
            "{card} is the last step, and only a worker's checkout becomes a pull request. Assign it to a profile.",
            card=card.id,
        )
    tx.note_content(card, summary, metadata)
    if card.gated and not _passes_gate(tx, metadata or {}):
        reason = summary or EndReason.NOT_PASSED.stored
        attempt = await attempts.end(tx, card, AttemptOutcome.BLOCKED, summary=reason, metadata=metadata)
        await tx.set_status(card, "blocked", reason=reason)
        await tx.add_event(card, EventKind.BLOCKED, {"reason": reason, "kind": None}, attempt)
        return card
    attempt = await attempts.end(tx, card, AttemptOutcome.COMPLETED, summary=summary, metadata=metadata)
    await tx.set_status(card, "done", result=result, completed_at=tx.now, block_cause=None, **_RESET_FAILURES)
    payload = {"summary": summary, "result_len": len(result or ""), "artifacts": list(artifacts)}
    await tx.add_event(card, EventKind.COMPLETED, payload, attempt)
    if card.repo:
        await checkouts.mark_completed(tx, card)
    is_from_its_worker = tx.actor.is_agent and tx.actor.card == card.id
    if card.has_unread_reply and is_from_its_worker and not await pull_requests.get(tx, card):
        await _queue_again(tx, card)
    else:
        await links.promote_children(tx, card)
    return card


async def _would_strand_commits(tx: BoardTx, card: Card) -> bool:
    """Whether this is the last step of a plan, and no worker has had a checkout with the earlier steps' commits."""
    if await checkouts.get(tx, card.id) or any(step.is_open for step in await links.later_steps(tx, card)):
        return False
    return any((parent.repo, parent.plan_id) == (card.repo, card.plan_id) for parent in await links.parents(tx, card))


async def refuse_commits(tx: BoardTx, card_id: str, reason: str) -> None:
    """Block a finished card whose commits cannot be saved or pushed. Its next worker reads the reason."""
    for card in await tx.select_cards("id = $1 AND status != 'running' FOR UPDATE", card_id):
        await checkouts.discard_commits(tx, card)
        await pull_requests.withdraw(tx, card)
        await _add_comment(tx, card, "BLOCKED: ", reason)
        if card.status == "done":
            await tx.set_status(card, "blocked", reason=reason, completed_at=None, result=None)
            await tx.add_event(card, EventKind.BLOCKED, {"reason": reason, "kind": None})


def _passes_gate(tx: BoardTx, metadata: Json) -> bool:
    """Whether a verifier's verdict is a pass. A worker must give one. If a person gives none, the work passes."""
    if "gate" not in metadata and tx.actor.attempt is not None:
        raise UserError('Put your verdict in metadata: {passing} or "fail".', passing='{"gate": "pass"}')
    return str(metadata.get("gate", "pass")).strip().lower() == "pass"


async def edit(tx: BoardTx, card_id: str, result: str, summary: str | None, metadata: Json | None) -> Card:
    """Replace the result and summary of a card that is done."""
    card = await tx.lock_for_edit(card_id)
    require_status(card, "done")
    await tx.update(card, result=result)
    tx.note_content(card, result, summary, metadata)
    last = await fetch_value(tx.sql, "SELECT max(id) FROM attempts WHERE card = $1 AND outcome = 'completed'", card.id)
    if last is None:
        last = await attempts.end(tx, card, AttemptOutcome.COMPLETED, summary=summary or result, metadata=metadata)
    else:
        query = "UPDATE attempts SET summary = $2, metadata = coalesce($3, metadata) WHERE id = $1"
        await tx.sql.all(query, last, summary or result, encode_json(metadata))
    edited = ["result", "summary"]
    if metadata is not None:
        edited.append("metadata")
    await tx.add_event(card, EventKind.EDITED, {"fields": edited}, last)
    return card


async def block(tx: BoardTx, card_id: str, reason: str | None, kind: BlockKind | None = None) -> Card:
    """Block a card, or with the kind `dependency` make it wait for its parents.

    A card that is blocked twice in a row for the same cause goes to triage, so that it cannot loop.
    """
    card = await tx.lock_for_report(card_id)
    require_status(card, "ready", "review", "running")
    await _add_comment(tx, card, "BLOCKED: ", reason)
    attempt = await attempts.end(tx, card, AttemptOutcome.BLOCKED, summary=reason)
    cause = kind if kind and kind != "needs_input" else f"reason: {reason or ''}"  # each question is a cause of its own
    if kind == "dependency" and await links.open_parents(tx, card):  # waiting for an open parent is not a loop
        event = EventKind.DEPENDENCY_WAIT
        await tx.set_status(card, "todo", reason=reason, block_cause=None)
    elif cause == card.block_cause:
        event = EventKind.BLOCK_LOOP_DETECTED
        await tx.set_status(card, "triage", reason=reason, held=True)
    else:
        event = EventKind.DEPENDENCY_WAIT if kind == "dependency" else EventKind.BLOCKED
        await tx.set_status(card, "todo" if kind == "dependency" else "blocked", reason=reason, block_cause=cause)
    await tx.add_event(card, event, {"reason": reason, "kind": kind}, attempt)
    return card


async def schedule(tx: BoardTx, card_id: str, reason: str | None) -> Card:
    """Postpone a card until someone unblocks it."""
    card = await tx.lock_for_edit(card_id)
    require_status(card, "todo", "ready", "review", "running", "blocked")
    await _schedule(tx, card, reason)
    return card


async def schedule_all(tx: BoardTx, owner: str, chat: str | None = None) -> None:
    """Postpone the unfinished cards, on every board, of someone who is no longer admitted. `unblock` resumes each."""
    where = "owner = $1 AND chat = coalesce($2, chat) AND status NOT IN ('done', 'archived', 'scheduled')"
    for card in await tx.select_cards(f"{where} ORDER BY seq FOR UPDATE", owner, chat):
        await _schedule(tx, card, EndReason.NOT_ADMITTED.stored)


async def demote_all(tx: BoardTx, owner: str, chat: str) -> None:
    """Lower the role on an owner's cards to member.

    Running cards are requeued, because a worker keeps the role that it started with.
    """
    for card in await tx.select_cards(
        "owner = $1 AND chat = $2 AND role = 'admin' ORDER BY seq FOR UPDATE", owner, chat
    ):
        await tx.update(card, role=Role.MEMBER.value)
        if card.status == "running":
            await attempts.release(tx, card, ExitKind.RECLAIMED, EndReason.DEMOTED.stored)


async def _schedule(tx: BoardTx, card: Card, reason: str | None) -> None:
    await _add_comment(tx, card, "SCHEDULED: ", reason)
    attempt = await attempts.end(tx, card, AttemptOutcome.SCHEDULED, summary=reason)
    await tx.set_status(card, "scheduled", reason=reason)
    await tx.add_event(card, EventKind.SCHEDULED, {"reason": reason}, attempt)


async def unblock(tx: BoardTx, card_id: str, reason: str | None = None) -> Card:
    card = await tx.lock_for_edit(card_id)
    if card.status == "running":
        raise UserError(
            "{card} is claimed, not blocked. `kanban reclaim {card}` gives it to the dispatcher.", card=card.id
        )
    require_status(card, "blocked", "scheduled")
    await _add_comment(tx, card, "UNBLOCK: ", reason)
    await _resume(tx, card)
    return card


async def answer(tx: BoardTx, card_id: str, text: str) -> tuple[Card, bool]:
    """Comment on a card, and resume it if it was waiting for a person and the actor may change it.

    A running worker does not see the comment, so the card is marked. Return the card and whether it was resumed.
    """
    card = await comment(tx, card_id, text)
    resumes = waits_for_a_person(card) and tx.actor.may_change(card)
    if resumes:
        await _resume(tx, card)
    elif card.status == "running" and tx.actor.may_change(card):
        await tx.update(card, has_unread_reply=True)
    return card, resumes


async def resume(tx: BoardTx, card_id: str) -> Card:
    """Like `unblock`, but also for a card that repeated blocks have sent to triage."""
    card = await tx.lock_for_edit(card_id)
    if not waits_for_a_person(card):
        require_status(card, "blocked", "scheduled")
    await _resume(tx, card)
    return card


async def reopen(tx: BoardTx, card_id: str, instruction: str, subscriber: Subscriber | None) -> Card:
    """Queue a finished card again with a further instruction. Its next worker gets the same workspace."""
    card = await tx.lock_for_edit(card_id)
    require_status(card, "done")
    if card.repo:
        await _check_branch_takes_more(tx, card)
    await comment(tx, card.id, instruction)
    if subscriber:
        await subscriptions.subscribe(tx, card.id, subscriber)
    await _queue_again(tx, card)
    return card


async def _check_branch_takes_more(tx: BoardTx, card: Card) -> None:
    """Refuse more work on a card whose pull request has ended, or whose commits are in a later step's."""
    if pull := await pull_requests.get(tx, card):
        if pull.has_ended:
            raise UserError("The pull request of {card} is merged or closed. Make a new card.", card=card.id)
        return
    steps = await links.later_steps(tx, card)
    children = {child.id for child in await links.children(tx, card)}
    if steps and not any(step.is_open and step.id in children for step in steps):
        last = next((step for step in steps if step.id == card.plan), steps[0])  # a decomposed card ends its own plan
        raise UserError("The commits of {card} have gone on to {last}. Ask there.", card=card.id, last=last.id)


async def share(tx: BoardTx, card_id: str, to: Audience) -> list[Card]:
    """Move a card, with the other steps of its plan, to another audience."""
    card = await tx.lock_for_edit(card_id)
    plan = await tx.select_cards("id = $1 OR plan = $1 ORDER BY seq FOR UPDATE", card.plan_id)
    for step in plan:
        tx.actor.check_may_change(step)
        if step.status == "running":  # its worker has read what the new audience may not
            raise UserError("{card} is running. Share it once its worker has stopped.", card=step.id)
    for step in plan:
        await tx.update(step, audience=to.key)
        await subscriptions.keep_within(tx, step, to)
        await tx.add_event(step, EventKind.EDITED, {"fields": ["audience"]})
    return plan


def waits_for_a_person(card: Card) -> bool:
    return card.status == "blocked" or (card.status == "triage" and bool(card.held))


async def promote(tx: BoardTx, card_id: str, reason: str | None, *, force: bool = False, dry_run: bool = False) -> Card:
    """Make a card ready and reset its failure counts. With `force`, it does not wait for its parents."""
    card = await tx.lock_for_edit(card_id)
    require_status(card, "todo", "blocked", "triage")
    waiting = await links.open_parents(tx, card)
    if waiting and not force:
        raise UserError(
            "{card} waits for {parents}. --force starts it anyway.", card=card.id, parents=", ".join(waiting)
        )
    if not dry_run:
        tx.note_content(card, reason)
        await tx.set_status(card, "ready", forced=bool(waiting), **_RESET_FAILURES)
        await tx.add_event(card, EventKind.PROMOTED_MANUAL, {"actor": tx.actor.name, "reason": reason, "forced": force})
    return card


async def archive(tx: BoardTx, card_id: str) -> Card:
    card = await tx.lock_for_edit(card_id)
    if card.status == "archived":
        raise UserError("{card} is archived already.", card=card.id)
    await _archive(tx, card)
    await links.promote_children(tx, card)
    return card


async def cancel(tx: BoardTx, card_id: str, *, dry_run: bool = False) -> list[Card]:
    """Archive the unfinished cards of a plan, and every card that depends on them.

    Archiving only the plan would let those dependents start.
    """
    await tx.sql.lock("links")
    await tx.lock_for_edit(card_id)
    steps = [card for card in await tx.select_cards("id = $1 OR plan = $1", card_id) if card.is_open]
    card_ids = {card.id for card in steps}.union(*[await links.descendants(tx, card) for card in steps])
    cards = [
        card for card in await tx.select_cards("id = ANY($1) ORDER BY seq FOR UPDATE", list(card_ids)) if card.is_open
    ]
    if not cards:
        raise UserError("Nothing is left of {card} to cancel.", card=card_id)
    if not all(map(tx.actor.may_change, cards)):
        raise UserError("Someone else's card depends on {card}, so only an admin can cancel it.", card=card_id)
    if dry_run:
        return cards
    for card in cards:
        await _archive(tx, card)
    for card in cards:
        await links.promote_children(tx, card)
    return cards


async def delete(tx: BoardTx, card_id: str) -> Card:
    card = await tx.lock_for_edit(card_id)
    require_status(card, "archived")
    await tx.sql.all("DELETE FROM cards WHERE id = $1", card.id)
    return card


async def delete_all(tx: BoardTx, owner: str) -> list[Card]:
    """Delete one person's cards, on every board. Other people's cards that waited for them can then start."""
    cards = await tx.select_cards("owner = $1 ORDER BY seq FOR UPDATE", owner)
    for card in cards:
        await _archive(tx, card)
        await links.promote_children(tx, card)
    await tx.sql.all("DELETE FROM cards WHERE owner = $1", owner)
    return cards


async def _archive(tx: BoardTx, card: Card) -> None:
    attempt = await attempts.end(tx, card, AttemptOutcome.RECLAIMED, error=EndReason.CARD_ARCHIVED.stored)
    await tx.set_status(card, "archived")
    await tx.add_event(card, EventKind.ARCHIVED, None, attempt)


async def _queue_again(tx: BoardTx, card: Card) -> None:
    await tx.update(card, completed_at=None, result=None)
    await _resume(tx, card)


async def _resume(tx: BoardTx, card: Card) -> None:
    await tx.set_status(card, "todo" if await links.open_parents(tx, card) else "ready", **_RESET_FAILURES)
    await tx.add_event(card, EventKind.UNBLOCKED)


async def _add_comment(tx: BoardTx, card: Card, label: str, text: str | None) -> None:
    if text:
        body, author = label + text, tx.actor.name + ("" if tx.actor.may_change(card) else GUEST_SUFFIX)
        tx.note_content(card, body)
        await insert(tx.sql, "comments", card=card.id, author=author, body=body, created_at=tx.now)
        await tx.add_event(card, EventKind.COMMENTED, {"author": author, "len": len(body)})
