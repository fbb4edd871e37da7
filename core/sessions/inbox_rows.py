"""Reads and writes the `inbox` table.

A row's state is `stored`, then `begun` if it is a command, then `done`. A row that is done keeps no body, and stays
only so that a repeated event is recognized. The index `open_events` covers `state != 'done'`, and SQLite uses it only
if a query has that exact condition.
"""

import time

from core.base.secrets import Secrets
from core.platforms.types import Address, IncomingEvent
from core.sessions.inbox_event import InboxEvent, InboxState
from core.storage import records
from core.storage.sqlite import Tx


def insert(tx: Tx, event: IncomingEvent, conversation: str) -> int | None:
    """Add a row with no body yet, and return its id. Returns None if the event is already stored."""
    query = """
        INSERT OR IGNORE INTO inbox (platform, event, chat, message, conversation, state, at)
        VALUES (?, ?, ?, ?, ?, 'stored', ?) RETURNING id
    """
    to = event.to
    row_id: int | None = tx.value(query, to.platform, event.id, to.chat, to.reply_to, conversation, time.time())
    return row_id


def save_body(tx: Tx, inbox_event: InboxEvent, secrets: Secrets) -> None:
    """Store the event's content, so that it can be handled after a crash. Does nothing if the event is done."""
    body = secrets.mask(records.dump(inbox_event))
    tx.run("UPDATE inbox SET body = ? WHERE id = ? AND state != 'done'", body, inbox_event.id)


def mark_begun(tx: Tx, inbox_event: InboxEvent) -> bool:
    """Record that a command has started. Returns False if `/stop` has already dropped it."""
    return bool(tx.run("UPDATE inbox SET state = 'begun' WHERE id = ? AND state = 'stored'", inbox_event.id).rowcount)


def drop_earlier(tx: Tx, inbox_event: InboxEvent) -> int:
    """Mark as done the conversation's earlier events that have not begun. Returns how many there were."""
    query = """
        UPDATE inbox SET state = 'done', body = NULL
        WHERE state != 'done' AND state = 'stored' AND conversation = ? AND id < ?
    """
    return tx.run(query, inbox_event.conversation, inbox_event.id).rowcount


def has_pending(tx: Tx, conversation: str) -> bool:
    return bool(tx.value("SELECT 1 FROM inbox WHERE state != 'done' AND conversation = ?", conversation))


def list_pending(tx: Tx) -> list[tuple[InboxEvent, InboxState]]:
    """Return each event that is not done, oldest first, with its state."""
    # With a bare `ORDER BY id`, SQLite would scan the whole table instead of using the index.
    found = tx.all("SELECT body, state FROM inbox WHERE state != 'done' ORDER BY +id")
    return [(records.load(InboxEvent, body), InboxState(state)) for body, state in found]


def list_album_parts(tx: Tx, conversation: str, album: str) -> list[InboxEvent]:
    """Return the parts of an album that are not done, oldest first."""
    query = """
        SELECT body FROM inbox WHERE state != 'done' AND conversation = ? AND json_extract(body, '$.event.album') = ?
        ORDER BY id
    """
    return [records.load(InboxEvent, body) for (body,) in tx.all(query, conversation, album)]


def has_message(tx: Tx, chat: Address, ref: str) -> bool:
    """Return whether this platform message was stored as an event."""
    query = "SELECT 1 FROM inbox WHERE message = ? AND chat = ? AND platform = ?"
    return bool(tx.value(query, ref, chat.chat, chat.platform))


def list_chats(tx: Tx, platform: str) -> set[str]:
    return {chat for (chat,) in tx.all("SELECT DISTINCT chat FROM inbox WHERE platform = ?", platform)}


def delete_chat(tx: Tx, platform: str, chat: str) -> None:
    tx.run("DELETE FROM inbox WHERE platform = ? AND chat = ?", platform, chat)


def delete_done(tx: Tx, *, before: float) -> None:
    tx.run("DELETE FROM inbox WHERE state = 'done' AND at < ?", before)
