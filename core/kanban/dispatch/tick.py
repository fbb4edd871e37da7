"""One tick of a dispatcher: a single transaction over every board. Any number of dispatchers may tick at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from core.base.durations import DAY
from core.base.retry import backoff_delay
from core.kanban.cards import attempts, checkouts, links
from core.kanban.cards.attempts import ExitKind, RetryPolicy
from core.kanban.cards.card import Card, EventKind, Json
from core.kanban.cards.creation import profile_name
from core.kanban.cards.reasons import EndReason
from core.kanban.cards.transaction import BoardTx
from core.kanban.folders import DEFAULT_BOARD
from core.platforms.types import Role
from core.storage.dialect import AsyncTx, Row, fetch_column, fetch_value

if TYPE_CHECKING:
    from core.settings.kanban import KanbanSection

MAX_IDLE_SECONDS = 3600
RENEWAL_SECONDS = 60
# How long a dispatcher has a triage card to itself. It doubles after each failure.
_PLANNING_SECONDS = 300
_MAX_PLANNING_SECONDS = 14 * DAY
_QUEUED = "board = $1 AND status IN ('ready', 'review')"
_MEMBERS_WITH_WORKERS = "SELECT owner FROM cards WHERE board = $1 AND status = 'running' AND role = 'member'"
_OPEN_ATTEMPTS = """
    SELECT id, card, holder, worker_pid, started_at, expires, deadline, heartbeat_at
    FROM attempts WHERE ended_at IS NULL
"""
_STARTABLE = f"""
    {_QUEUED} AND coalesce(assignee, $2) = ANY($3) AND coalesce(not_before, 0) <= $4 AND (forced OR NOT EXISTS (
        SELECT 1 FROM links JOIN cards AS p ON p.id = parent
        WHERE child = cards.id AND p.status NOT IN ('done', 'archived')
    )) AND (forced OR NOT ({checkouts.WAITS_FOR_COMMITS}))
"""
_NEXT_TO_START = f"{_STARTABLE} AND NOT owner = ANY($6) ORDER BY priority DESC, seq LIMIT $5 FOR UPDATE SKIP LOCKED"

Lease = tuple[str, int]  # a card's id and its attempt's id


def lease_of(card: Card) -> Lease:
    assert card.attempt is not None
    return card.id, card.attempt


@dataclass(frozen=True)
class WorkerExit:
    """How a worker ended. It matters only if the worker left its card running."""

    kind: ExitKind
    cause: str
    event_details: Json = field(default_factory=dict)  # added to the event's payload


@dataclass(frozen=True)
class TickInput:
    """A dispatcher's settings and the state of its workers, for one tick."""

    holder: str
    settings: KanbanSection
    lease_seconds: float
    profiles: Sequence[str]
    idle_seconds: Mapping[Lease, float] = field(default_factory=dict)  # for each of this dispatcher's workers
    exits: Mapping[Lease, WorkerExit] = field(default_factory=dict)
    pid: int | None = None  # of the process that the new workers will be in
    board: str | None = None  # if set, cards are started only on this board
    max_starts: int | None = None  # the most cards to start
    max_to_plan: int = 0  # the most triage cards to claim for planning
    full_scan: bool = False  # also promote waiting cards that an earlier change should have made ready

    @property
    def retry_policy(self) -> RetryPolicy:
        return RetryPolicy(self.settings.failure_limit, self.settings.retry_backoff_seconds)

    @property
    def renewal_seconds(self) -> float:
        return min(RENEWAL_SECONDS, self.lease_seconds / 3)


@dataclass
class TickResult:
    """What a tick did, and what the dispatcher must now start."""

    leases: set[Lease] = field(default_factory=set)  # all the leases that are open after the tick
    started: list[Card] = field(default_factory=list)
    to_plan: list[Card] = field(default_factory=list)
    due_in: float = float("inf")  # seconds until a lease, deadline or backoff needs another tick
    live_workers: int = 0  # the dispatcher's workers that were still running before the tick
    reclaimed: int = 0
    promoted: int = 0
    crashed: list[str] = field(default_factory=list)
    timed_out: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    auto_blocked: list[str] = field(default_factory=list)
    auto_assigned_default: list[str] = field(default_factory=list)


async def run_tick(tx: AsyncTx, tick_input: TickInput) -> TickResult:
    """Renew or end the open attempts, then claim the cards that can start or need planning."""
    result = TickResult()
    await _renew_or_end_leases(BoardTx(tx, DEFAULT_BOARD), tick_input, result)
    for board_tx in await _board_transactions(tx, tick_input):
        if tick_input.full_scan:
            result.promoted += await links.promote_all(board_tx)
        await _claim_cards(board_tx, tick_input, result)
        await _claim_triage_cards(board_tx, tick_input.max_to_plan - len(result.to_plan), result)
    if backoff_ends_at := await fetch_value(tx, "SELECT min(not_before) FROM cards WHERE not_before > $1", tx.now):
        result.due_in = min(result.due_in, backoff_ends_at - tx.now)
    return result


async def end_attempt(
    tx: BoardTx, lease: Lease, worker_exit: WorkerExit, retries: RetryPolicy, result: TickResult
) -> None:
    """End an attempt that is still open, requeue or block its card, and record that in `result`."""
    for card in await tx.select_cards("id = $1 AND attempt = $2 FOR UPDATE", *lease):
        if worker_exit.kind.is_failure:
            await attempts.fail(tx, card, worker_exit.kind, worker_exit.cause, retries, worker_exit.event_details)
        else:
            await attempts.release(tx, card, worker_exit.kind, worker_exit.cause)
        match worker_exit.kind:
            case ExitKind.RECLAIMED:
                result.reclaimed += 1
            case ExitKind.CRASHED | ExitKind.PROTOCOL_VIOLATION:
                result.crashed.append(card.id)
            case ExitKind.TIMED_OUT:
                result.timed_out.append(card.id)
            case ExitKind.STALE:
                result.stale.append(card.id)
        if card.gave_up:
            result.auto_blocked.append(card.id)


async def _board_transactions(tx: AsyncTx, tick_input: TickInput) -> list[BoardTx]:
    slugs = await fetch_column(tx, "SELECT slug FROM boards WHERE NOT archived ORDER BY slug")
    return [BoardTx(tx, slug) for slug in slugs if tick_input.board in (None, slug)]


async def _renew_or_end_leases(tx: BoardTx, tick_input: TickInput, result: TickResult) -> None:
    now = tx.sql.now
    renewals: list[tuple[int, float, int]] = []
    for row in await tx.sql.all(_OPEN_ATTEMPTS):
        lease, expires = (row["card"], row["id"]), row["expires"]
        # Only the leases of this dispatcher's own active workers are renewed.
        idle = tick_input.idle_seconds.get(lease, MAX_IDLE_SECONDS)
        if idle < MAX_IDLE_SECONDS:
            if expires - now <= tick_input.lease_seconds - tick_input.renewal_seconds:
                expires = now + tick_input.lease_seconds
                renewals.append((row["id"], expires, int(now - idle)))
            result.due_in = min(result.due_in, expires - now - tick_input.lease_seconds + tick_input.renewal_seconds)
        if worker_exit := _reason_to_end(row, tick_input, now, expires):
            await end_attempt(tx, lease, worker_exit, tick_input.retry_policy, result)
        else:
            result.leases.add(lease)
            result.due_in = min(result.due_in, expires - now, (row["deadline"] or expires) - now)
    for renewal in renewals:
        await tx.sql.run("UPDATE attempts SET expires = $2, heartbeat_at = $3 WHERE id = $1", *renewal)


def _reason_to_end(row: Row, tick_input: TickInput, now: float, expires: float) -> WorkerExit | None:
    """Return why an open attempt must end, or None if it may continue."""
    lease = (row["card"], row["id"])
    idle = tick_input.idle_seconds.get(lease)
    if worker_exit := tick_input.exits.get(lease):
        return replace(
            worker_exit,
            event_details={"pid": row["worker_pid"], "exit_code": int(worker_exit.kind is ExitKind.CRASHED)},
        )
    if row["deadline"] and row["deadline"] <= now:
        elapsed, limit = int(now - row["started_at"]), int(row["deadline"] - row["started_at"])
        details = {"elapsed_seconds": elapsed, "limit_seconds": limit}
        return WorkerExit(ExitKind.TIMED_OUT, f"It ran past its limit of {limit} s.", details)
    if row["holder"] == tick_input.holder and idle is None:
        return WorkerExit(ExitKind.RECLAIMED, EndReason.NEVER_STARTED.stored)
    if expires <= now:
        return WorkerExit(ExitKind.RECLAIMED, EndReason.EXPIRED.stored)
    if idle is None:  # the worker is someone else's, so only its heartbeats show that it is active
        idle = now - (row["heartbeat_at"] or row["started_at"])
    if 0 < tick_input.settings.dispatch_stale_timeout_seconds < now - row["started_at"] and idle >= MAX_IDLE_SECONDS:
        return WorkerExit(ExitKind.STALE, EndReason.STALE.stored)
    return None


async def _claim_cards(tx: BoardTx, tick_input: TickInput, result: TickResult) -> None:
    """Claim ready cards in order of priority, within the limits for the board and for each profile."""
    default_assignee, profiles = profile_name(tick_input.settings.default_assignee), list(tick_input.profiles)
    any_startable = f"SELECT 1 FROM cards WHERE {_STARTABLE} ORDER BY priority DESC, seq LIMIT 1"
    if tick_input.max_starts == len(result.started):
        return
    if not await fetch_value(tx.sql, any_startable, tx.board, default_assignee, profiles, tx.sql.now):
        return
    await tx.sql.lock("claims")  # so that the limits hold across all dispatchers
    running, profile_limit = await _count_running(tx), tick_input.settings.max_in_progress_per_profile or float("inf")
    members_with_workers = set(await fetch_column(tx.sql, _MEMBERS_WITH_WORKERS, tx.board))
    capacity = tick_input.settings.running_limit - running.total()
    if tick_input.max_starts is not None:
        capacity = min(capacity, tick_input.max_starts - len(result.started))
    while capacity > 0:
        free = [profile for profile in profiles if running[profile] < profile_limit]
        next_cards = partial(tx.select_cards, _NEXT_TO_START, tx.board, default_assignee, free, tx.sql.now, capacity)
        # Members who already have a worker go last, so that no member can take all the workers.
        candidates = await next_cards(list(members_with_workers))
        if members_with_workers and not candidates:
            candidates = await next_cards([])
        chosen = []
        for card in candidates:
            if card.assignee is None:
                await tx.update(card, assignee=default_assignee)
                await tx.add_event(card, EventKind.ASSIGNED, {"assignee": default_assignee})
                result.auto_assigned_default.append(card.id)
            chosen.append(card)
            running[card.assignee] += 1
            is_members_first = card.role == Role.MEMBER and card.owner not in members_with_workers
            if is_members_first:
                members_with_workers.add(card.owner)
            if is_members_first or running[card.assignee] >= profile_limit:
                break  # query again, to skip this member's or this profile's other cards
        if not chosen:
            return
        await attempts.begin(tx, chosen, tick_input.holder, tick_input.lease_seconds, tick_input.pid)
        capacity -= len(chosen)
        result.started += chosen
        result.leases.update(map(lease_of, chosen))
        result.due_in = min(
            result.due_in,
            tick_input.renewal_seconds,
            *(card.max_runtime or tick_input.renewal_seconds for card in chosen),
        )


async def _count_running(tx: BoardTx) -> Counter[str | None]:
    query = "SELECT assignee, count(*) FROM cards WHERE board = $1 AND status = 'running' GROUP BY assignee"
    return Counter({row[0]: row[1] for row in await tx.sql.all(query, tx.board)})


async def _claim_triage_cards(tx: BoardTx, limit: int, result: TickResult) -> None:
    """Reserve up to `limit` triage cards for planning, by hiding them from other dispatchers for a while."""
    if limit <= 0:
        return
    where = "board = $1 AND status = 'triage' AND NOT held AND coalesce(not_before, 0) <= $2"
    query = f"{where} ORDER BY priority DESC, seq LIMIT $3 FOR UPDATE SKIP LOCKED"
    for card in await tx.select_cards(query, tx.board, tx.sql.now, limit):
        until = tx.sql.now + backoff_delay(card.plannings, _PLANNING_SECONDS, _MAX_PLANNING_SECONDS)
        await tx.update(card, plannings=card.plannings + 1, not_before=until)
        result.to_plan.append(card)


async def skipped_cards(tx: AsyncTx, tick_input: TickInput) -> Json:
    """Return the cards that are still ready after a tick, grouped by why they were not started."""
    unassigned, unknown_profile, capped = list[str](), list[str](), list[Json]()
    profile_limit, default_assignee = (
        tick_input.settings.max_in_progress_per_profile,
        profile_name(tick_input.settings.default_assignee),
    )
    for board_tx in await _board_transactions(tx, tick_input):
        running = await _count_running(board_tx)
        query = f"SELECT id, coalesce(assignee, $2) FROM cards WHERE {_QUEUED} ORDER BY priority DESC, seq"
        for card, assignee in await tx.all(query, board_tx.board, default_assignee):
            if assignee is None:
                unassigned.append(card)
            elif assignee not in tick_input.profiles:
                unknown_profile.append(card)
            elif profile_limit and running[assignee] >= profile_limit:
                capped.append({"task_id": card, "assignee": assignee, "current": running[assignee]})
    return {
        "skipped_unassigned": unassigned,
        "skipped_nonspawnable": unknown_profile,
        "skipped_per_profile_capped": capped,
    }
