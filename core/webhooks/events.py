"""Reads and writes the `webhook_events` table."""

import time
from dataclasses import dataclass
from enum import StrEnum

from core.services import Services
from core.storage import records
from core.storage.notifier import Notifier
from core.storage.sqlite import Row, Tx
from core.webhooks.payloads import WebhookEvent

KEPT_BODIES = 200  # for each route, so that its latest events can be replayed

# SQLite uses the indexes on these states only if a query has exactly this list.
_PENDING = "('received', 'in_script', 'waiting', 'starting', 'answered', 'commenting')"


class EventState(StrEnum):
    RECEIVED = "received"  # its route's script has yet to see it
    IN_SCRIPT = "in_script"
    WAITING = "waiting"
    STARTING = "starting"  # its card or comment is being written to the board, which is another database
    RUNNING = "running"
    SENDING = "sending"  # to a chat
    ANSWERED = "answered"  # its answer waits to become a comment on a pull request
    COMMENTING = "commenting"
    DONE = "done"
    MERGED = "merged"  # a later event's work includes it
    IGNORED = "ignored"
    FAILED = "failed"


@dataclass(frozen=True)
class Work:
    """What an event adds to its thread. It is stored as JSON."""

    text: str
    title: str = ""  # for a card
    count: int = 1  # of the events that were merged into it


@dataclass(frozen=True)
class StoredEvent:
    """An event without its content."""

    id: int
    route: str
    type: str
    state: str  # an `EventState`
    detail: str
    at: float
    replayable: bool  # its body is still kept


_COLUMNS = "id, route, type, state, detail, at, body IS NOT NULL"


def notifier(services: Services) -> Notifier:
    """Return the notifier that wakes the dispatcher when an event has work to start."""
    return Notifier(services.home.runtime / "webhooks")


def insert(tx: Tx, route: str, sender_id: str, event_type: str, body: str) -> int:
    query = """
        INSERT INTO webhook_events (route, sender_id, type, state, size, at, body)
        VALUES (?, ?, ?, 'received', ?, ?, ?) RETURNING id
    """
    event_id: int = tx.value(query, route, sender_id, event_type, len(body), time.time(), body)
    return event_id


def get(tx: Tx, event_id: int) -> StoredEvent | None:
    row = tx.one(f"SELECT {_COLUMNS} FROM webhook_events WHERE id = ?", event_id)
    return _from_row(row) if row else None


def find_sent_since(tx: Tx, route: str, sender_id: str, since: float) -> int | None:
    query = "SELECT id FROM webhook_events WHERE route = ? AND sender_id = ? AND at >= ?"
    event_id: int | None = tx.value(query, route, sender_id, since)
    return event_id


def load_body(tx: Tx, event_id: int) -> WebhookEvent | None:
    body = tx.value("SELECT body FROM webhook_events WHERE id = ?", event_id)
    return records.load(WebhookEvent, body) if body else None


def list_recent(tx: Tx, route: str | None, limit: int) -> list[StoredEvent]:
    query = f"SELECT {_COLUMNS} FROM webhook_events WHERE route = coalesce(?, route) ORDER BY id DESC LIMIT ?"
    return [_from_row(row) for row in tx.all(query, route, limit)]


def backlog(tx: Tx, route: str) -> tuple[int, int]:
    """Return the number and the size of a route's events that wait for the dispatcher."""
    query = f"SELECT count(*), total(size) FROM webhook_events WHERE route = ? AND state IN {_PENDING}"
    ((count, size),) = tx.all(query, route)
    return count, int(size)


def routes_with_backlog(tx: Tx) -> list[str]:
    return [route for (route,) in tx.all(f"SELECT DISTINCT route FROM webhook_events WHERE state IN {_PENDING}")]


def first_in_each_state(tx: Tx, route: str) -> dict[EventState, int]:
    """Return the route's oldest event in each state that needs a step of its own, as `waiting` does not."""
    states = (
        EventState.RECEIVED,
        EventState.IN_SCRIPT,
        EventState.STARTING,
        EventState.ANSWERED,
        EventState.COMMENTING,
    )
    query = f"SELECT min(id) FROM webhook_events WHERE route = ? AND state IN {_PENDING} AND state = ?"
    return {state: event_id for state in states if (event_id := tx.value(query, route, state))}


def set_waiting(tx: Tx, event_id: int, thread: int, work: Work) -> None:
    query = "UPDATE webhook_events SET state = 'waiting', thread = ?, work = ? WHERE id = ?"
    tx.run(query, thread, records.dump(work), event_id)


def latest_waiting(tx: Tx, route: str, thread: int, limit: int) -> list[tuple[int, Work]]:
    """Return the ids and the work of a thread's latest waiting events, oldest first."""
    query = f"""
        SELECT id, work FROM webhook_events WHERE id IN (
            SELECT id FROM webhook_events
            WHERE route = ? AND state IN {_PENDING} AND state = 'waiting' AND thread = ? ORDER BY id DESC LIMIT ?
        ) ORDER BY id
    """
    return [(event_id, records.load(Work, work)) for event_id, work in tx.all(query, route, thread, limit)]


def merge_into(tx: Tx, route: str, thread: int, event_id: int) -> int:
    """Mark a thread's other waiting events as merged into this one, and return how many they are."""
    query = f"""
        UPDATE webhook_events SET state = 'merged', detail = 'into ' || ?1, work = NULL
        WHERE route = ?2 AND state IN {_PENDING} AND state = 'waiting' AND thread = ?3 AND id != ?1
    """
    return tx.run(query, event_id, route, thread).rowcount


def set_work(tx: Tx, event_id: int, state: EventState, work: Work) -> None:
    tx.run("UPDATE webhook_events SET state = ?, work = ? WHERE id = ?", state, records.dump(work), event_id)


def set_running(tx: Tx, event_id: int, run: int) -> None:
    set_state(tx, event_id, EventState.RUNNING)
    tx.run("UPDATE webhook_events SET run = ? WHERE id = ?", run, event_id)


def find_by_run(tx: Tx, run: int) -> tuple[int, int] | None:
    """Return the ids of the event that started a run, and of its thread."""
    row = tx.one("SELECT id, thread FROM webhook_events WHERE run = ?", run)
    return (row["id"], row["thread"]) if row else None


def load_work(tx: Tx, event_id: int) -> tuple[int, Work]:
    """Return the thread and the work of an event that is starting, or has been answered."""
    row: Row = tx.all("SELECT thread, work FROM webhook_events WHERE id = ?", event_id)[0]
    return row["thread"], records.load(Work, row["work"])


def set_state(tx: Tx, event_id: int, state: EventState, detail: str = "") -> None:
    """Record what became of an event, and forget the bodies of its route's older events."""
    query = "UPDATE webhook_events SET state = ?, detail = ?, work = NULL WHERE id = ? RETURNING route"
    route = tx.value(query, state, detail, event_id)
    older = f"""
        SELECT id FROM webhook_events INDEXED BY kept_webhook_bodies
        WHERE route = ? AND body IS NOT NULL AND state NOT IN {_PENDING} ORDER BY id DESC LIMIT -1 OFFSET {KEPT_BODIES}
    """
    tx.run(f"UPDATE webhook_events SET body = NULL WHERE id IN ({older})", route)


def delete_old(tx: Tx, *, before: float) -> None:
    tx.run(f"DELETE FROM webhook_events WHERE at < ? AND state NOT IN {_PENDING}", before)


def _from_row(row: Row) -> StoredEvent:
    event_id, route, event_type, state, detail, at, has_body = row
    return StoredEvent(event_id, route, event_type, state, detail, at, bool(has_body))
