"""One pass of a dispatcher over every board, as one transaction. Any number of dispatchers may make passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from core.base.retry import backoff_delay
from core.kanban.cards import attempts, links
from core.kanban.cards.attempts import ExitKind, RetryPolicy
from core.kanban.cards.card import DEFAULT_BOARD, Card, EventKind, Json
from core.kanban.cards.creation import profile_name
from core.kanban.cards.reasons import EndReason
from core.kanban.cards.transaction import BoardTx
from core.platforms.types import Role
from core.storage.dialect import AsyncTx, Row, fetch_column, fetch_value

if TYPE_CHECKING:
    from core.settings.kanban import KanbanSection

MAX_IDLE_SECONDS = 3600
RENEWAL_SECONDS = 60
_PLANNING_SECONDS = 300  # a dispatcher has a card in triage to itself for this long, and twice that after a failure
_MAX_PLANNING_SECONDS = 14 * 86400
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
    ))
"""
_NEXT_TO_START = f"{_STARTABLE} AND NOT owner = ANY($6) ORDER BY priority DESC, seq LIMIT $5 FOR UPDATE SKIP LOCKED"

Lease = tuple[str, int]  # a card, and the attempt at it


def lease_of(card: Card) -> Lease:
    assert card.attempt is not None
    return card.id, card.attempt


@dataclass(frozen=True)
class WorkerExit:
    """How a worker ended. It matters only if the worker left its card running."""

    kind: ExitKind
    cause: str
    event_details: Json = field(default_factory=dict)  # for the event


@dataclass(frozen=True)
class TickInput:
    """What a dispatcher brings to a pass."""

    holder: str
    settings: KanbanSection
    lease_seconds: float
    profiles: Sequence[str]
    idle_seconds: Mapping[Lease, float] = field(
        default_factory=dict
    )  # its workers, and seconds since each did anything
    exits: Mapping[Lease, WorkerExit] = field(default_factory=dict)
    pid: int | None = None  # of the process that the new workers will be in
    board: str | None = None  # the only one to start cards on
    max_starts: int | None = None  # cards to start
    max_to_plan: int = 0  # cards in triage to take
    full_scan: bool = False  # also look at what no change can have left undone

    @property
    def retry_policy(self) -> RetryPolicy:
        return RetryPolicy(self.settings.failure_limit, self.settings.retry_backoff_seconds)

    @property
    def renewal_seconds(self) -> float:
        return min(RENEWAL_SECONDS, self.lease_seconds / 3)


@dataclass
class TickResult:
    leases: set[Lease] = field(default_factory=set)  # all that are open after it
    started: list[Card] = field(default_factory=list)
    to_plan: list[Card] = field(default_factory=list)
    due_in: float = float("inf")  # seconds until time alone makes another pass worth while
    live_workers: int = 0  # the dispatcher's workers that had not ended before it
    reclaimed: int = 0
    promoted: int = 0
    crashed: list[str] = field(default_factory=list)
    timed_out: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    auto_blocked: list[str] = field(default_factory=list)
    auto_assigned_default: list[str] = field(default_factory=list)


async def run_tick(tx: AsyncTx, tick_input: TickInput) -> TickResult:
    desk, done = BoardTx(tx, DEFAULT_BOARD), TickResult()
    await _renew_or_end_leases(desk, tick_input, done)
    for board in await _board_transactions(tx, tick_input):
        if tick_input.full_scan:
            done.promoted += await links.promote_all(board)
        await _claim_cards(board, tick_input, done)
        await _claim_triage_cards(board, tick_input.max_to_plan - len(done.to_plan), done)
    if rested_at := await fetch_value(tx, "SELECT min(not_before) FROM cards WHERE not_before > $1", tx.now):
        done.due_in = min(done.due_in, rested_at - tx.now)
    return done


async def end_attempt(tx: BoardTx, lease: Lease, ended: WorkerExit, retries: RetryPolicy, done: TickResult) -> None:
    for card in await tx.select_cards("id = $1 AND attempt = $2 FOR UPDATE", *lease):
        if ended.kind.is_failure:
            await attempts.fail(tx, card, ended.kind, ended.cause, retries, ended.event_details)
        else:
            await attempts.release(tx, card, ended.kind, ended.cause)
        match ended.kind:
            case ExitKind.RECLAIMED:
                done.reclaimed += 1
            case ExitKind.CRASHED | ExitKind.PROTOCOL_VIOLATION:
                done.crashed.append(card.id)
            case ExitKind.TIMED_OUT:
                done.timed_out.append(card.id)
            case ExitKind.STALE:
                done.stale.append(card.id)
        if card.gave_up:
            done.auto_blocked.append(card.id)


async def _board_transactions(tx: AsyncTx, tick_input: TickInput) -> list[BoardTx]:
    slugs = await fetch_column(tx, "SELECT slug FROM boards WHERE NOT archived ORDER BY slug")
    return [BoardTx(tx, slug) for slug in slugs if tick_input.board in (None, slug)]


async def _renew_or_end_leases(tx: BoardTx, tick_input: TickInput, done: TickResult) -> None:
    now, renewals = tx.sql.now, list[tuple[int, float, int]]()
    for row in await tx.sql.all(_OPEN_ATTEMPTS):
        lease, expires = (row["card"], row["id"]), row["expires"]
        silence = tick_input.idle_seconds.get(lease, MAX_IDLE_SECONDS)
        if silence < MAX_IDLE_SECONDS:
            if expires - now <= tick_input.lease_seconds - tick_input.renewal_seconds:
                expires = now + tick_input.lease_seconds
                renewals.append((row["id"], expires, int(now - silence)))
            done.due_in = min(done.due_in, expires - now - tick_input.lease_seconds + tick_input.renewal_seconds)
        if verdict := _reason_to_end(row, tick_input, now, expires):
            await end_attempt(tx, lease, verdict, tick_input.retry_policy, done)
        else:
            done.leases.add(lease)
            done.due_in = min(done.due_in, expires - now, (row["deadline"] or expires) - now)
    for renewal in renewals:
        await tx.sql.run("UPDATE attempts SET expires = $2, heartbeat_at = $3 WHERE id = $1", *renewal)


def _reason_to_end(row: Row, tick_input: TickInput, now: float, expires: float) -> WorkerExit | None:
    """Why an open attempt must end, if it must."""
    silence = tick_input.idle_seconds.get(lease := (row["card"], row["id"]))
    if ended := tick_input.exits.get(lease):
        return replace(
            ended, event_details={"pid": row["worker_pid"], "exit_code": int(ended.kind is ExitKind.CRASHED)}
        )
    if row["deadline"] and row["deadline"] <= now:
        elapsed, limit = int(now - row["started_at"]), int(row["deadline"] - row["started_at"])
        facts = {"elapsed_seconds": elapsed, "limit_seconds": limit}
        return WorkerExit(ExitKind.TIMED_OUT, f"It ran past its limit of {limit} s.", facts)
    if row["holder"] == tick_input.holder and silence is None:
        return WorkerExit(ExitKind.RECLAIMED, EndReason.NEVER_STARTED.stored)
    if expires <= now:
        return WorkerExit(ExitKind.RECLAIMED, EndReason.EXPIRED.stored)
    silence = now - (row["heartbeat_at"] or row["started_at"]) if silence is None else silence
    if 0 < tick_input.settings.dispatch_stale_timeout_seconds < now - row["started_at"] and silence >= MAX_IDLE_SECONDS:
        return WorkerExit(ExitKind.STALE, EndReason.STALE.stored)
    return None


async def _claim_cards(tx: BoardTx, tick_input: TickInput, done: TickResult) -> None:
    fallback, profiles = profile_name(tick_input.settings.default_assignee), list(tick_input.profiles)
    any_startable = f"SELECT 1 FROM cards WHERE {_STARTABLE} ORDER BY priority DESC, seq LIMIT 1"
    if tick_input.max_starts == len(done.started) or not await fetch_value(
        tx.sql, any_startable, tx.board, fallback, profiles, tx.sql.now
    ):
        return
    await tx.sql.lock("claims")  # the limits hold over all dispatchers
    running, cap = await _count_running(tx), tick_input.settings.max_in_progress_per_profile or float("inf")
    served = set(await fetch_column(tx.sql, _MEMBERS_WITH_WORKERS, tx.board))
    room = tick_input.settings.running_limit - running.total()
    if tick_input.max_starts is not None:
        room = min(room, tick_input.max_starts - len(done.started))
    while room > 0:
        free, chosen = [profile for profile in profiles if running[profile] < cap], []
        queue = partial(tx.select_cards, _NEXT_TO_START, tx.board, fallback, free, tx.sql.now, room)
        # A member who has a worker waits behind everyone else, so that nobody can keep all of them.
        for card in await queue(list(served)) or (await queue([]) if served else ()):
            if card.assignee is None:
                await tx.update(card, assignee=fallback)
                await tx.add_event(card, EventKind.ASSIGNED, {"assignee": fallback})
                done.auto_assigned_default.append(card.id)
            chosen.append(card)
            running[card.assignee] += 1
            if is_newly_served := card.role == Role.MEMBER and card.owner not in served:
                served.add(card.owner)
            if is_newly_served or running[card.assignee] >= cap:
                break  # to look past their other cards
        if not chosen:
            return
        await attempts.begin(tx, chosen, tick_input.holder, tick_input.lease_seconds, tick_input.pid)
        room -= len(chosen)
        done.started += chosen
        done.leases.update(map(lease_of, chosen))
        done.due_in = min(
            done.due_in,
            tick_input.renewal_seconds,
            *(card.max_runtime or tick_input.renewal_seconds for card in chosen),
        )


async def _count_running(tx: BoardTx) -> Counter[str | None]:
    query = "SELECT assignee, count(*) FROM cards WHERE board = $1 AND status = 'running' GROUP BY assignee"
    return Counter({row[0]: row[1] for row in await tx.sql.all(query, tx.board)})


async def _claim_triage_cards(tx: BoardTx, most: int, done: TickResult) -> None:
    where = "board = $1 AND status = 'triage' AND NOT held AND coalesce(not_before, 0) <= $2"
    query = f"{where} ORDER BY priority DESC, seq LIMIT $3 FOR UPDATE SKIP LOCKED"
    for card in await tx.select_cards(query, tx.board, tx.sql.now, most) if most > 0 else ():
        until = tx.sql.now + backoff_delay(card.plannings, _PLANNING_SECONDS, _MAX_PLANNING_SECONDS)
        await tx.update(card, plannings=card.plannings + 1, not_before=until)
        done.to_plan.append(card)


async def skipped_cards(tx: AsyncTx, tick_input: TickInput) -> Json:
    """Why the cards that are still ready after a pass were not started."""
    unassigned, foreign, capped = list[str](), list[str](), list[Json]()
    cap, fallback = tick_input.settings.max_in_progress_per_profile, profile_name(tick_input.settings.default_assignee)
    for desk in await _board_transactions(tx, tick_input):
        running = await _count_running(desk)
        query = f"SELECT id, coalesce(assignee, $2) FROM cards WHERE {_QUEUED} ORDER BY priority DESC, seq"
        for card, assignee in await tx.all(query, desk.board, fallback):
            if assignee is None:
                unassigned.append(card)
            elif assignee not in tick_input.profiles:
                foreign.append(card)
            elif cap and running[assignee] >= cap:
                capped.append({"task_id": card, "assignee": assignee, "current": running[assignee]})
    return {"skipped_unassigned": unassigned, "skipped_nonspawnable": foreign, "skipped_per_profile_capped": capped}
