"""Reads and writes the inbox rows that a limit has delayed. Such a row is `stored`, and has a `hold`."""

import time
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from core.sessions.inbox_event import InboxEvent
from core.storage import records
from core.storage.sqlite import Tx

RATE_WINDOW_SECONDS = 60


class Hold(StrEnum):
    """The values of `inbox.hold`."""

    RATE = "rate"  # its caller is over the rate limit, and it has not been handled yet
    TURN = "turn"  # its turn has been prepared, and is not queued yet


class HeldTurns(NamedTuple):
    """One caller's held turns in one conversation."""

    caller: str
    conversation: str
    first_held_at: float
    last_held_at: float


def count_pending(tx: Tx, caller: str) -> int:
    """Return how many of the caller's events are not done, whether or not they are held."""
    count: int = tx.value("SELECT count(*) FROM inbox WHERE state != 'done' AND caller = ?", caller)
    return count


def last_delayed_until(tx: Tx, caller: str) -> float | None:
    """Return when the last event that the caller's rate has delayed is due, or None if there is none."""
    query = "SELECT max(due_at) FROM inbox WHERE state != 'done' AND caller = ? AND +hold = 'rate'"
    due_at: float | None = tx.value(query, caller)
    return due_at


def next_due_time(tx: Tx, caller: str, earliest: float, per_minute: int) -> float:
    """Return the first time from `earliest` at which another event keeps the caller within the rate limit."""
    query = "SELECT due_at FROM inbox WHERE caller = ? AND due_at <= ? ORDER BY due_at DESC LIMIT 1 OFFSET ?"
    oldest_in_window: float | None = tx.value(query, caller, earliest, per_minute - 1)
    return earliest if oldest_in_window is None else max(earliest, oldest_in_window + RATE_WINDOW_SECONDS)


def set_due_time(tx: Tx, inbox_event: InboxEvent, due_at: float, hold: Hold | None) -> None:
    tx.run("UPDATE inbox SET due_at = ?, hold = ? WHERE id = ?", due_at, hold, inbox_event.id)


def list_due(tx: Tx, now: float) -> list[InboxEvent]:
    """Return the delayed events whose time has come, oldest first."""
    found = tx.all("SELECT body FROM inbox WHERE hold = 'rate' AND due_at <= ? ORDER BY +id", now)
    return [records.load(InboxEvent, body) for (body,) in found]


def first_due_after(tx: Tx, now: float) -> float | None:
    due_at: float | None = tx.value("SELECT min(due_at) FROM inbox WHERE hold = 'rate' AND due_at > ?", now)
    return due_at


def hold_turn(tx: Tx, inbox_event: InboxEvent, work: str) -> None:
    """Keep an event's turn in its row. Does nothing if `/stop` has dropped the event."""
    query = "UPDATE inbox SET state = 'stored', hold = 'turn', work = ?, at = ? WHERE id = ? AND state != 'done'"
    tx.run(query, work, time.time(), inbox_event.id)


def has_held_turn(tx: Tx, inbox_event: InboxEvent) -> bool:
    """Return whether the event's caller has a held turn in its conversation."""
    query = "SELECT 1 FROM inbox WHERE state != 'done' AND conversation = ? AND +caller = ? AND +hold = 'turn' LIMIT 1"
    return bool(tx.value(query, inbox_event.conversation, inbox_event.caller.id))


def list_held_turns(tx: Tx) -> list[HeldTurns]:
    """Return the held turns by caller and conversation, those that have waited longest first."""
    query = """
        SELECT caller, conversation, min(at), max(at) FROM inbox WHERE hold = 'turn'
        GROUP BY caller, conversation ORDER BY min(id)
    """
    return [HeldTurns(*row) for row in tx.all(query)]


def read_held_turns(tx: Tx, held: HeldTurns, limit: int) -> Iterator[tuple[InboxEvent, str]]:
    """Yield the first events, each with its turn as JSON. Each is read only when it is needed."""
    query = """
        SELECT id FROM inbox WHERE state != 'done' AND conversation = ? AND +caller = ? AND +hold = 'turn'
        ORDER BY id LIMIT ?
    """
    for (row_id,) in tx.all(query, held.conversation, held.caller, limit):
        ((body, work),) = tx.all("SELECT body, work FROM inbox WHERE id = ?", row_id)
        yield records.load(InboxEvent, body), work


def release(tx: Tx, inbox_event: InboxEvent) -> None:
    tx.run("UPDATE inbox SET hold = NULL, work = NULL WHERE id = ?", inbox_event.id)
