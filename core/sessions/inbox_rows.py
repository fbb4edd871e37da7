"""Reads and writes the `inbox` table.

A row's state is `stored`, then `begun` if it is a command, then `done`. A row that is done keeps no body, and stays
only so that a repeated event is recognized. The index `open_events` covers `state != 'done'`, and SQLite uses it only
if a query has that exact condition.
"""

import time
from collections.abc import Collection

from core.base.secrets import Secrets
from core.platforms.incoming import IncomingEvent
from core.platforms.types import Address
from core.sessions.inbox_event import InboxEvent, InboxState
from core.storage import records
from core.storage.sqlite import Row, Tx


def insert(tx: Tx, event: IncomingEvent, conversation: str, caller: str, text_length: int | None) -> int | None:
    """Add a row with no body yet, and return its id. Returns None if the event is already stored."""
    query = """
        INSERT OR IGNORE INTO inbox (platform, event, chat, message, conversation, caller, text_length, state, at)
        VALUES (?, ?, ?, ?, ?, ?, ?, 'stored', ?) RETURNING id
    """
    to = event.to
    values = to.platform, event.id, to.chat, to.reply_to, conversation, caller, text_length, time.time()
    row_id: int | None = tx.value(query, *values)
    return row_id


def find(tx: Tx, event: IncomingEvent) -> Row | None:
    return tx.one("SELECT * FROM inbox WHERE platform = ? AND event = ?", event.to.platform, event.id)


def reload(tx: Tx, inbox_event: InboxEvent) -> InboxEvent | None:
    """Return the event as it is stored now, with any edit. Returns None if it is done."""
    body = tx.value("SELECT body FROM inbox WHERE id = ?", inbox_event.id)
    return records.load(InboxEvent, body) if body else None


def set_text_length(tx: Tx, row_id: int, text_length: int) -> None:
    tx.run("UPDATE inbox SET text_length = ? WHERE id = ?", text_length, row_id)


def set_run(tx: Tx, inbox_event: InboxEvent, run: int) -> None:
    tx.run("UPDATE inbox SET run = ? WHERE id = ?", run, inbox_event.id)


def save_body(tx: Tx, inbox_event: InboxEvent, secrets: Secrets) -> None:
    """Store the event's content, so that it can be handled after a crash. Does nothing if the event is done."""
    body = secrets.mask(records.dump(inbox_event))
    tx.run("UPDATE inbox SET body = ? WHERE id = ? AND state != 'done'", body, inbox_event.id)


def begin(tx: Tx, inbox_event: InboxEvent, *, is_command: bool) -> bool:
    """Record that the handling of an event has started. Returns False if it is already done, as after `/stop`."""
    state = InboxState.BEGUN if is_command else InboxState.STORED
    query = "UPDATE inbox SET state = ?, attempts = attempts + 1 WHERE id = ? AND state = 'stored'"
    return bool(tx.run(query, state, inbox_event.id).rowcount)


def forgive_attempts(tx: Tx, row_ids: Collection[int]) -> None:
    """Record that a clean stop, and not a crash, interrupted these events."""
    for row_id in row_ids:
        tx.run("UPDATE inbox SET attempts = max(0, attempts - 1) WHERE id = ?", row_id)


def drop_earlier(tx: Tx, conversation: str, before: int) -> int:
    """Mark as done the conversation's events before this id that have not begun. Returns how many there were."""
    query = """
        UPDATE inbox SET state = 'done', body = NULL, work = NULL, hold = NULL,
            due_at = CASE WHEN hold = 'rate' THEN NULL ELSE due_at END
        WHERE state != 'done' AND state = 'stored' AND conversation = ? AND id < ?
    """
    return tx.run(query, conversation, before).rowcount


def has_pending(tx: Tx, conversation: str) -> bool:
    return bool(tx.value("SELECT 1 FROM inbox WHERE state != 'done' AND conversation = ? LIMIT 1", conversation))


def is_handling(tx: Tx, conversation: str) -> bool:
    """Return whether the conversation has an event that is neither done nor held."""
    query = "SELECT 1 FROM inbox WHERE state != 'done' AND conversation = ? AND hold IS NULL LIMIT 1"
    return bool(tx.value(query, conversation))


def list_interrupted(tx: Tx) -> list[tuple[InboxEvent, InboxState, int]]:
    """Return each event that is neither done nor held, oldest first, with its state and its attempts."""
    # With a bare `ORDER BY id`, SQLite would scan the whole table instead of using the index.
    found = tx.all("SELECT body, state, attempts FROM inbox WHERE state != 'done' AND hold IS NULL ORDER BY +id")
    return [(records.load(InboxEvent, body), InboxState(state), attempts) for body, state, attempts in found]


def list_album_parts(tx: Tx, conversation: str, album: str) -> list[InboxEvent]:
    """Return the parts of an album that have no turn yet, oldest first."""
    query = """
        SELECT body FROM inbox WHERE state != 'done' AND conversation = ? AND json_extract(body, '$.event.album') = ?
        AND hold IS NOT 'turn' ORDER BY id
    """
    return [records.load(InboxEvent, body) for (body,) in tx.all(query, conversation, album)]


def conversation_of_message(tx: Tx, chat: Address, ref: str) -> str | None:
    """Return the conversation in which this platform message was stored as an event, if it was."""
    query = "SELECT conversation FROM inbox WHERE message = ? AND chat = ? AND platform = ?"
    conversation: str | None = tx.value(query, ref, chat.chat, chat.platform)
    return conversation


def list_chats(tx: Tx, platform: str) -> set[str]:
    return {chat for (chat,) in tx.all("SELECT DISTINCT chat FROM inbox WHERE platform = ?", platform)}


def delete(tx: Tx, inbox_event: InboxEvent) -> None:
    tx.run("DELETE FROM inbox WHERE id = ?", inbox_event.id)


def delete_chat(tx: Tx, platform: str, chat: str) -> None:
    tx.run("DELETE FROM inbox WHERE platform = ? AND chat = ?", platform, chat)


def delete_done(tx: Tx, *, before: float) -> None:
    tx.run("DELETE FROM inbox WHERE state = 'done' AND at < ?", before)
