"""Attempts at a card. A claim opens one under a lease, and it ends in the transaction that moves the card on."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from core.board import links
from core.board.cards import QUEUED, STATUS_NAMES, AttemptOutcome, Card, EventKind, Json, encoded
from core.board.desk import Desk
from core.refusal import Refusal
from core.retry import backoff_delay
from core.storage.portable import insert

COOLDOWN_SECONDS = 300  # after a provider's outage, and the longest wait after a failure
MOST_VIOLATIONS = 3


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


@dataclass(frozen=True)
class Retries:
    failure_limit: int
    backoff: float


async def check_claimable(desk: Desk, card: Card) -> None:
    if card.status not in QUEUED:
        raise Refusal(
            "{card} is {status}, and only a ready card can be claimed.", card=card.id, status=STATUS_NAMES[card.status]
        )
    if not card.forced and (waiting := await links.open_parents(desk, card)):
        raise Refusal("{card} waits for {parents}.", card=card.id, parents=", ".join(waiting))


async def begin(desk: Desk, cards: Sequence[Card], holder: str, lease: float, pid: int | None = None) -> None:
    """Claim locked cards. Each step is taken for all of them, so that it costs one trip to the database."""
    expires = desk.tx.now + lease
    for card in cards:
        facts = {"card": card.id, "profile": card.assignee, "step_key": card.current_step_key, "started_at": desk.now}
        deadline = card.max_runtime and desk.tx.now + card.max_runtime
        await insert(desk.tx, "attempts", holder=holder, worker_pid=pid, expires=expires, deadline=deadline, **facts)
    query = "SELECT card, id FROM attempts WHERE card = ANY($1) AND ended_at IS NULL"
    opened = {row["card"]: row["id"] for row in await desk.tx.all(query, [card.id for card in cards])}
    for card in cards:
        await desk.move(card, "running", attempt=opened[card.id], started_at=card.started_at or desk.now)
    for card in cards:
        await desk.note(
            card, EventKind.CLAIMED, {"lock": holder, "expires": int(expires), "run_id": card.attempt}, card.attempt
        )


async def claim(desk: Desk, card_id: str, holder: str, lease: float, workspace: str, branch: str | None) -> Card:
    card = await desk.own(card_id)
    await check_claimable(desk, card)
    await begin(desk, [card], holder, lease)
    await desk.change(card, workspace_path=workspace, branch_name=branch)
    return card


async def heartbeat(desk: Desk, card_id: str, note: str | None, lease: float) -> Card:
    card = await desk.hold(card_id)
    if card.attempt is None:
        raise Refusal("{card} is {status}, not running.", card=card.id, status=STATUS_NAMES[card.status])
    query = "UPDATE attempts SET heartbeat_at = $2, expires = CASE WHEN expires > $3 THEN expires ELSE $3 END"
    await desk.tx.all(f"{query} WHERE id = $1", card.attempt, desk.now, desk.tx.now + lease)
    await desk.note(card, EventKind.HEARTBEAT, {"note": note}, card.attempt)
    return card


async def end(
    desk: Desk,
    card: Card,
    outcome: AttemptOutcome,
    *,
    summary: str | None = None,
    error: str | None = None,
    metadata: Json | None = None,
) -> int | None:
    """End the open attempt. With none open, text is kept in an attempt of no length. The caller moves the card."""
    attempt = card.attempt
    if attempt is None and (summary or metadata):
        values = {"card": card.id, "profile": card.assignee, "step_key": card.current_step_key}
        ((attempt,),) = await insert(desk.tx, "attempts", "RETURNING id", started_at=desk.now, **values)
    if attempt is not None:
        query = "UPDATE attempts SET outcome = $2, summary = $3, error = $4, metadata = $5, ended_at = $6 WHERE id = $1"
        await desk.tx.all(query, attempt, outcome, summary, error, encoded(metadata), desk.now)
    return attempt


async def release(desk: Desk, card: Card, kind: ExitKind, reason: str | None, *, manual: bool = False) -> None:
    """Queue a running card again, and hold nothing against it."""
    attempt = await end(desk, card, kind.outcome, error=reason)
    await _requeue(desk, card, reason, COOLDOWN_SECONDS if kind is ExitKind.RATE_LIMITED else 0)
    await desk.note(card, EventKind(kind), {"manual": manual, "reason": reason}, attempt)


async def fail(desk: Desk, card: Card, kind: ExitKind, error: str, retries: Retries, facts: Json | None = None) -> None:
    """Count a failure. The card is queued again after a backoff, or blocked once it reaches its limit."""
    if kind is ExitKind.PROTOCOL_VIOLATION:
        count, limit = card.violations + 1, card.max_retries or MOST_VIOLATIONS
        counters = {"violations": count}
    else:
        count, limit = card.failures + 1, card.max_retries or retries.failure_limit
        counters = {"failures": count, "violations": 0}
    if count < limit:
        attempt = await end(desk, card, kind.outcome, error=error)
        await _requeue(desk, card, error, backoff_delay(count - 1, retries.backoff, COOLDOWN_SECONDS), **counters)
        await desk.note(card, EventKind(kind), {"error": error, "failures": count, **(facts or {})}, attempt)
    else:
        attempt = await end(desk, card, AttemptOutcome.GAVE_UP, error=error)
        await desk.move(card, "blocked", reason=error, gave_up=True, **counters)
        payload = {"failures": count, "effective_limit": limit, "error": error, "trigger_outcome": kind.outcome}
        await desk.note(card, EventKind.GAVE_UP, payload, attempt)


async def _requeue(desk: Desk, card: Card, reason: str | None, wait: float, **counters: int) -> None:
    if not card.forced and await links.open_parents(desk, card):  # it was given a parent while it ran
        await desk.move(card, "todo", reason=reason, **counters)
    else:
        await desk.move(card, "ready", reason=reason, not_before=desk.tx.now + wait if wait else None, **counters)
