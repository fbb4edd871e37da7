"""Starts and ends attempts at a card.

A claim opens an attempt under a lease. The attempt ends in the same transaction that changes the card's status.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from core.base.errors import UserError
from core.base.retry import backoff_delay
from core.kanban.cards import links
from core.kanban.cards.card import QUEUED, STATUS_NAMES, AttemptOutcome, Card, EventKind, Json, encode_json
from core.kanban.cards.transaction import BoardTx
from core.storage.dialect import insert

COOLDOWN_SECONDS = 300  # the wait after a provider outage, and the maximum backoff after a failure
MAX_VIOLATIONS = 3


class ExitKind(StrEnum):
    """Why an attempt ended without its worker completing or blocking the card. Each is also an `EventKind`."""

    RECLAIMED = "reclaimed"
    RATE_LIMITED = "rate_limited"
    STALE = "stale"
    SPAWN_FAILED = "spawn_failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    PROTOCOL_VIOLATION = "protocol_violation"

    @property
    def is_failure(self) -> bool:
        """Whether it counts towards the card's limit of failures."""
        return self not in (ExitKind.RECLAIMED, ExitKind.RATE_LIMITED, ExitKind.STALE)

    @property
    def outcome(self) -> AttemptOutcome:
        return AttemptOutcome.CRASHED if self is ExitKind.PROTOCOL_VIOLATION else AttemptOutcome(self)


class RetryPolicy(NamedTuple):
    """How many failures block a card, and the seconds to wait after the first one."""

    failure_limit: int
    backoff: float


async def check_claimable(tx: BoardTx, card: Card) -> None:
    if card.status not in QUEUED:
        raise UserError(
            "{card} is {status}, and only a ready card can be claimed.", card=card.id, status=STATUS_NAMES[card.status]
        )
    if not card.forced and (waiting := await links.open_parents(tx, card)):
        raise UserError("{card} waits for {parents}.", card=card.id, parents=", ".join(waiting))


async def begin(tx: BoardTx, cards: Sequence[Card], holder: str, lease_seconds: float, pid: int | None = None) -> None:
    """Open an attempt on each of these cards, which the caller has locked.

    Each statement is run for all the cards in turn, so that PostgreSQL gets it as one batch.
    """
    expires = tx.sql.now + lease_seconds
    for card in cards:
        values = {"card": card.id, "profile": card.assignee, "step_key": card.current_step_key, "started_at": tx.now}
        deadline = card.max_runtime and tx.sql.now + card.max_runtime
        await insert(tx.sql, "attempts", holder=holder, worker_pid=pid, expires=expires, deadline=deadline, **values)
    query = "SELECT card, id FROM attempts WHERE card = ANY($1) AND ended_at IS NULL"
    opened = {row["card"]: row["id"] for row in await tx.sql.all(query, [card.id for card in cards])}
    for card in cards:
        await tx.set_status(card, "running", attempt=opened[card.id], started_at=card.started_at or tx.now)
    for card in cards:
        await tx.add_event(
            card, EventKind.CLAIMED, {"lock": holder, "expires": int(expires), "run_id": card.attempt}, card.attempt
        )


async def claim(
    tx: BoardTx, card_id: str, holder: str, lease_seconds: float, workspace: str, branch: str | None
) -> Card:
    """Claim one card by hand, for a person or an outside agent."""
    card = await tx.lock_for_edit(card_id)
    await check_claimable(tx, card)
    await begin(tx, [card], holder, lease_seconds)
    await tx.update(card, workspace_path=workspace, branch_name=branch)
    return card


async def heartbeat(tx: BoardTx, card_id: str, note: str | None, lease_seconds: float) -> Card:
    """Record that a running card is still being worked on, and extend its lease."""
    card = await tx.lock_for_report(card_id)
    if card.attempt is None:
        raise UserError("{card} is {status}, not running.", card=card.id, status=STATUS_NAMES[card.status])
    query = "UPDATE attempts SET heartbeat_at = $2, expires = CASE WHEN expires > $3 THEN expires ELSE $3 END"
    await tx.sql.all(f"{query} WHERE id = $1", card.attempt, tx.now, tx.sql.now + lease_seconds)
    tx.note_content(card, note)
    await tx.add_event(card, EventKind.HEARTBEAT, {"note": note}, card.attempt)
    return card


async def report_progress(tx: BoardTx, card_id: str, note: str, lease_seconds: float) -> None:
    """Send a heartbeat, and show its note on the card and in its live message."""
    card = await heartbeat(tx, card_id, note, lease_seconds)
    if not card.awaits_approval:
        await tx.update(card, reason=note)


async def mark_coding_agent(tx: BoardTx) -> None:
    """Record that a coding agent works on the actor's attempt."""
    await tx.sql.all("UPDATE attempts SET by_coding_agent = TRUE WHERE id = $1", tx.actor.attempt)


async def end(
    tx: BoardTx,
    card: Card,
    outcome: AttemptOutcome,
    *,
    summary: str | None = None,
    error: str | None = None,
    metadata: Json | None = None,
) -> int | None:
    """End the card's open attempt and return its id.

    If none is open, a summary or metadata is stored in a new attempt of zero length. The caller changes the card's
    status.
    """
    attempt = card.attempt
    if attempt is None and (summary or metadata):
        values = {"card": card.id, "profile": card.assignee, "step_key": card.current_step_key}
        ((attempt,),) = await insert(tx.sql, "attempts", "RETURNING id", started_at=tx.now, **values)
    if attempt is not None:
        query = "UPDATE attempts SET outcome = $2, summary = $3, error = $4, metadata = $5, ended_at = $6 WHERE id = $1"
        await tx.sql.all(query, attempt, outcome, summary, error, encode_json(metadata), tx.now)
    return attempt


async def release(tx: BoardTx, card: Card, kind: ExitKind, reason: str | None, *, manual: bool = False) -> None:
    """End the attempt and queue the card again, without counting a failure."""
    attempt = await end(tx, card, kind.outcome, error=reason)
    await _requeue(tx, card, reason, COOLDOWN_SECONDS if kind is ExitKind.RATE_LIMITED else 0)
    await tx.add_event(card, EventKind(kind), {"manual": manual, "reason": reason}, attempt)


async def fail(
    tx: BoardTx, card: Card, kind: ExitKind, error: str, retries: RetryPolicy, details: Json | None = None
) -> None:
    """Count a failure. The card is queued again after a backoff, or blocked once it reaches its limit."""
    if kind is ExitKind.PROTOCOL_VIOLATION:
        count, limit = card.violations + 1, card.max_retries or MAX_VIOLATIONS
        counters = {"violations": count}
    else:
        count, limit = card.failures + 1, card.max_retries or retries.failure_limit
        counters = {"failures": count, "violations": 0}
    if count < limit:
        attempt = await end(tx, card, kind.outcome, error=error)
        await _requeue(tx, card, error, backoff_delay(count - 1, retries.backoff, COOLDOWN_SECONDS), **counters)
        await tx.add_event(card, EventKind(kind), {"error": error, "failures": count, **(details or {})}, attempt)
    else:
        attempt = await end(tx, card, AttemptOutcome.GAVE_UP, error=error)
        await tx.set_status(card, "blocked", reason=error, gave_up=True, **counters)
        payload = {"failures": count, "effective_limit": limit, "error": error, "trigger_outcome": kind.outcome}
        await tx.add_event(card, EventKind.GAVE_UP, payload, attempt)


async def _requeue(tx: BoardTx, card: Card, reason: str | None, wait: float, **counters: int) -> None:
    if not card.forced and await links.open_parents(tx, card):  # it was given a parent while it ran
        await tx.set_status(card, "todo", reason=reason, **counters)
    else:
        await tx.set_status(card, "ready", reason=reason, not_before=tx.sql.now + wait if wait else None, **counters)
