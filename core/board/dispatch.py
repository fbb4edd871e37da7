"""One pass of a dispatcher over every board, as one transaction. Any number of dispatchers may make passes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from core.board import attempts, links
from core.board.attempts import ExitKind, Retries
from core.board.cards import DEFAULT_BOARD, Card, EventKind, Json
from core.board.desk import Desk
from core.board.drafts import profile_name
from core.board.reasons import Reason
from core.chat.vocabulary import Role
from core.retry import backoff_delay
from core.storage.portable import Row, Tx, column, first

if TYPE_CHECKING:
    from core.settings.board import Kanban

LONGEST_SILENCE = 3600
RENEWAL_SECONDS = 60
_PLANNING_SECONDS = 300  # a dispatcher has a card in triage to itself for this long, and twice that after a failure
_MAX_PLANNING_SECONDS = 14 * 86400
_QUEUED = "board = $1 AND status IN ('ready', 'review')"
_MEMBERS_SERVED = "SELECT owner FROM cards WHERE board = $1 AND status = 'running' AND role = 'member'"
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
_NEXT_IN_LINE = f"{_STARTABLE} AND NOT owner = ANY($6) ORDER BY priority DESC, seq LIMIT $5 FOR UPDATE SKIP LOCKED"

Lease = tuple[str, int]  # a card, and the attempt at it


def lease_of(card: Card) -> Lease:
    assert card.attempt is not None
    return card.id, card.attempt


@dataclass(frozen=True)
class Exit:
    """How a worker ended. It matters only if the worker left its card running."""

    kind: ExitKind
    cause: str
    facts: Json = field(default_factory=dict)  # for the event


@dataclass(frozen=True)
class Shift:
    """What a dispatcher brings to a pass."""

    holder: str
    settings: Kanban
    lease_seconds: float
    profiles: Sequence[str]
    silences: Mapping[Lease, float] = field(default_factory=dict)  # its workers, and seconds since each did anything
    exits: Mapping[Lease, Exit] = field(default_factory=dict)
    pid: int | None = None  # of the process that the new workers will be in
    board: str | None = None  # the only one to start cards on
    most: int | None = None  # cards to start
    planners: int = 0  # cards in triage to take
    thorough: bool = False  # also look at what no change can have left undone

    @property
    def retries(self) -> Retries:
        return Retries(self.settings.failure_limit, self.settings.retry_backoff_seconds)

    @property
    def renewal(self) -> float:
        return min(RENEWAL_SECONDS, self.lease_seconds / 3)


@dataclass
class Pass:
    leases: set[Lease] = field(default_factory=set)  # all that are open after it
    started: list[Card] = field(default_factory=list)
    to_plan: list[Card] = field(default_factory=list)
    due_in: float = float("inf")  # seconds until time alone makes another pass worth while
    busy: int = 0  # the dispatcher's workers that had not ended before it
    reclaimed: int = 0
    promoted: int = 0
    crashed: list[str] = field(default_factory=list)
    timed_out: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)
    auto_blocked: list[str] = field(default_factory=list)
    auto_assigned_default: list[str] = field(default_factory=list)


async def run_pass(tx: Tx, shift: Shift) -> Pass:
    desk, done = Desk(tx, DEFAULT_BOARD), Pass()
    await _review_leases(desk, shift, done)
    for board in await _boards(tx, shift):
        if shift.thorough:
            done.promoted += await links.wake_all(board)
        await _start(board, shift, done)
        await _take_triage(board, shift.planners - len(done.to_plan), done)
    if rested_at := await first(tx, "SELECT min(not_before) FROM cards WHERE not_before > $1", tx.now):
        done.due_in = min(done.due_in, rested_at - tx.now)
    return done


async def settle(desk: Desk, lease: Lease, ended: Exit, retries: Retries, done: Pass) -> None:
    for card in await desk.cards("id = $1 AND attempt = $2 FOR UPDATE", *lease):
        if ended.kind.is_failure:
            await attempts.fail(desk, card, ended.kind, ended.cause, retries, ended.facts)
        else:
            await attempts.release(desk, card, ended.kind, ended.cause)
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


async def _boards(tx: Tx, shift: Shift) -> list[Desk]:
    slugs = await column(tx, "SELECT slug FROM boards WHERE NOT archived ORDER BY slug")
    return [Desk(tx, slug) for slug in slugs if shift.board in (None, slug)]


async def _review_leases(desk: Desk, shift: Shift, done: Pass) -> None:
    now, renewals = desk.tx.now, list[tuple[int, float, int]]()
    for row in await desk.tx.all(_OPEN_ATTEMPTS):
        lease, expires = (row["card"], row["id"]), row["expires"]
        silence = shift.silences.get(lease, LONGEST_SILENCE)
        if silence < LONGEST_SILENCE:
            if expires - now <= shift.lease_seconds - shift.renewal:
                expires = now + shift.lease_seconds
                renewals.append((row["id"], expires, int(now - silence)))
            done.due_in = min(done.due_in, expires - now - shift.lease_seconds + shift.renewal)
        if verdict := _verdict(row, shift, now, expires):
            await settle(desk, lease, verdict, shift.retries, done)
        else:
            done.leases.add(lease)
            done.due_in = min(done.due_in, expires - now, (row["deadline"] or expires) - now)
    for renewal in renewals:
        await desk.tx.run("UPDATE attempts SET expires = $2, heartbeat_at = $3 WHERE id = $1", *renewal)


def _verdict(row: Row, shift: Shift, now: float, expires: float) -> Exit | None:
    """Why an open attempt must end, if it must."""
    silence = shift.silences.get(lease := (row["card"], row["id"]))
    if ended := shift.exits.get(lease):
        return replace(ended, facts={"pid": row["worker_pid"], "exit_code": int(ended.kind is ExitKind.CRASHED)})
    if row["deadline"] and row["deadline"] <= now:
        elapsed, limit = int(now - row["started_at"]), int(row["deadline"] - row["started_at"])
        facts = {"elapsed_seconds": elapsed, "limit_seconds": limit}
        return Exit(ExitKind.TIMED_OUT, f"It ran past its limit of {limit} s.", facts)
    if row["holder"] == shift.holder and silence is None:
        return Exit(ExitKind.RECLAIMED, Reason.NEVER_STARTED.stored)
    if expires <= now:
        return Exit(ExitKind.RECLAIMED, Reason.EXPIRED.stored)
    silence = now - (row["heartbeat_at"] or row["started_at"]) if silence is None else silence
    if 0 < shift.settings.dispatch_stale_timeout_seconds < now - row["started_at"] and silence >= LONGEST_SILENCE:
        return Exit(ExitKind.STALE, Reason.STALE.stored)
    return None


async def _start(desk: Desk, shift: Shift, done: Pass) -> None:
    fallback, profiles = profile_name(shift.settings.default_assignee), list(shift.profiles)
    any_startable = f"SELECT 1 FROM cards WHERE {_STARTABLE} ORDER BY priority DESC, seq LIMIT 1"
    if shift.most == len(done.started) or not await first(
        desk.tx, any_startable, desk.board, fallback, profiles, desk.tx.now
    ):
        return
    await desk.tx.lock("claims")  # the limits hold over all dispatchers
    running, cap = await _running(desk), shift.settings.max_in_progress_per_profile or float("inf")
    served = set(await column(desk.tx, _MEMBERS_SERVED, desk.board))
    room = shift.settings.running_limit - running.total()
    if shift.most is not None:
        room = min(room, shift.most - len(done.started))
    while room > 0:
        free, chosen = [profile for profile in profiles if running[profile] < cap], []
        queue = partial(desk.cards, _NEXT_IN_LINE, desk.board, fallback, free, desk.tx.now, room)
        # A member who has a worker waits behind everyone else, so that nobody can keep all of them.
        for card in await queue(list(served)) or (await queue([]) if served else ()):
            if card.assignee is None:
                await desk.change(card, assignee=fallback)
                await desk.note(card, EventKind.ASSIGNED, {"assignee": fallback})
                done.auto_assigned_default.append(card.id)
            chosen.append(card)
            running[card.assignee] += 1
            if is_newly_served := card.role == Role.MEMBER and card.owner not in served:
                served.add(card.owner)
            if is_newly_served or running[card.assignee] >= cap:
                break  # to look past their other cards
        if not chosen:
            return
        await attempts.begin(desk, chosen, shift.holder, shift.lease_seconds, shift.pid)
        room -= len(chosen)
        done.started += chosen
        done.leases.update(map(lease_of, chosen))
        done.due_in = min(done.due_in, shift.renewal, *(card.max_runtime or shift.renewal for card in chosen))


async def _running(desk: Desk) -> Counter[str | None]:
    query = "SELECT assignee, count(*) FROM cards WHERE board = $1 AND status = 'running' GROUP BY assignee"
    return Counter({row[0]: row[1] for row in await desk.tx.all(query, desk.board)})


async def _take_triage(desk: Desk, most: int, done: Pass) -> None:
    where = "board = $1 AND status = 'triage' AND NOT held AND coalesce(not_before, 0) <= $2"
    query = f"{where} ORDER BY priority DESC, seq LIMIT $3 FOR UPDATE SKIP LOCKED"
    for card in await desk.cards(query, desk.board, desk.tx.now, most) if most > 0 else ():
        until = desk.tx.now + backoff_delay(card.plannings, _PLANNING_SECONDS, _MAX_PLANNING_SECONDS)
        await desk.change(card, plannings=card.plannings + 1, not_before=until)
        done.to_plan.append(card)


async def left_over(tx: Tx, shift: Shift) -> Json:
    """Why the cards that are still ready after a pass were not started."""
    unassigned, foreign, capped = list[str](), list[str](), list[Json]()
    cap, fallback = shift.settings.max_in_progress_per_profile, profile_name(shift.settings.default_assignee)
    for desk in await _boards(tx, shift):
        running = await _running(desk)
        query = f"SELECT id, coalesce(assignee, $2) FROM cards WHERE {_QUEUED} ORDER BY priority DESC, seq"
        for card, assignee in await tx.all(query, desk.board, fallback):
            if assignee is None:
                unassigned.append(card)
            elif assignee not in shift.profiles:
                foreign.append(card)
            elif cap and running[assignee] >= cap:
                capped.append({"task_id": card, "assignee": assignee, "current": running[assignee]})
    return {"skipped_unassigned": unassigned, "skipped_nonspawnable": foreign, "skipped_per_profile_capped": capped}
