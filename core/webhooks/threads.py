"""Reads and writes the `webhook_threads` table. A thread is where a route's events with one key go."""

import hashlib
import time
from dataclasses import dataclass, replace

from core.delivery.readers import audience_of_work
from core.platforms.audience import Audience
from core.platforms.types import Address
from core.services import Services
from core.sessions import sessions
from core.sessions.sessions import EVENT_PREFIX, Conversation
from core.storage import records
from core.storage.sqlite import Row, Tx

MAX_QUIET_SECONDS = 24 * 3600  # after this long without an event, a key gets a new thread


@dataclass(frozen=True)
class Thread:
    id: int
    route: str
    address: Address | None  # `reply_to` is its first message, once it has one
    conversation: str | None
    card: str | None
    due_at: float | None


def _from_row(row: Row) -> Thread:
    address = records.load(Address, row["address"]) if row["address"] else None
    return Thread(row["id"], row["route"], address, row["conversation"], row["card"], row["due_at"])


def get(tx: Tx, thread_id: int) -> Thread | None:
    row = tx.one("SELECT * FROM webhook_threads WHERE id = ?", thread_id)
    return _from_row(row) if row else None


def join(services: Services, tx: Tx, route: str, key: str, to: Address | None, merge_seconds: float) -> int:
    """Return the id of the thread for a new event, and make it due. With no key, that is always a new thread."""
    now = time.time()
    place = f"{to.label}:{to.thread}" if to else ""
    digest = hashlib.sha256(f"{place}\n{key}".encode()).hexdigest() if key else None
    query = """
        UPDATE webhook_threads SET active_at = ?1, due_at = coalesce(due_at, max(?1, min(?1, started_at) + ?2))
        WHERE id = (SELECT max(id) FROM webhook_threads WHERE route = ?3 AND key = ?4)
        AND (active_at > ?1 - ?5 OR card IS NOT NULL) RETURNING id
    """
    thread_id: int | None = tx.value(query, now, merge_seconds, route, digest, MAX_QUIET_SECONDS)
    if thread_id is not None:
        return thread_id
    if to:
        readers = audience_of_work(services, tx, to)
        is_private_thread = readers == Audience.room(replace(to, private_thread=True))
        to = replace(to, direct=readers.is_person, private_thread=is_private_thread)
        to = _under_message(services, to, to.reply_to) if to.reply_to else to
    query = "INSERT INTO webhook_threads (route, key, address, due_at, active_at) VALUES (?, ?, ?, ?, ?) RETURNING id"
    return int(tx.value(query, route, digest, records.dump(to) if to else None, now, now))


def _under_message(services: Services, to: Address, ref: str) -> Address:
    """Return the address of a message's thread, or of replies to it where it cannot have one."""
    adapter = services.adapters.get(to.platform)
    has_thread = adapter is not None and adapter.limits.messages_start_threads and not to.direct
    return replace(to, thread=to.thread or (ref if has_thread else ""), reply_to=ref)


def set_first_message(services: Services, tx: Tx, thread: Thread, ref: str) -> None:
    """Send the thread's later posts under this message, and move its session there."""
    assert thread.address
    moved = replace(thread, address=(to := _under_message(services, thread.address, ref)))
    tx.run("UPDATE webhook_threads SET address = ? WHERE id = ?", records.dump(to), thread.id)
    if thread.conversation and (session := sessions.current(tx, thread.conversation)):
        sessions.move(tx, session, open_conversation(tx, moved), sessions.get(tx, session).audience)


def open_conversation(tx: Tx, thread: Thread) -> str:
    """Record and return the key of the thread's conversation.

    The key names a chat thread only if the events have that to themselves. The bot would otherwise count as having
    joined a topic that people use for other things, and answer everything there.
    """
    to = thread.address or Address("webhook", thread.route)
    own_thread = to.thread if to.thread == to.reply_to else ""
    key = Conversation(to.platform, to.chat, own_thread, f"{EVENT_PREFIX}{thread.id}").key
    tx.run("UPDATE webhook_threads SET conversation = ? WHERE id = ?", key, thread.id)
    return key


def find_by_conversation(tx: Tx, key: str) -> Thread | None:
    row = tx.one("SELECT * FROM webhook_threads WHERE conversation = ?", key)
    return _from_row(row) if row else None


def find_in_chat_thread(tx: Tx, at: Address) -> Thread | None:
    if not at.thread:
        return None
    # The range selects the keys that start with ?1. char(1114111) is the last Unicode character.
    query = "SELECT * FROM webhook_threads WHERE conversation >= ?1 AND conversation < ?1 || char(1114111)"
    row = tx.one(query, Conversation(at.platform, at.chat, at.thread, EVENT_PREFIX).key)
    return _from_row(row) if row else None


def next_due(tx: Tx, route: str) -> Thread | None:
    """Return the route's thread that is due first, among those whose last run has ended and last post has gone."""
    query = """
        SELECT * FROM webhook_threads AS t WHERE route = ? AND due_at IS NOT NULL
        AND NOT EXISTS (SELECT 1 FROM runs WHERE id = t.run AND state != 'ended')
        AND NOT EXISTS (SELECT 1 FROM outbox WHERE slot = t.slot AND failure IS NULL)
        ORDER BY due_at LIMIT 1
    """
    row = tx.one(query, route)
    return _from_row(row) if row else None


def mark_started(tx: Tx, thread_id: int) -> None:
    tx.run("UPDATE webhook_threads SET due_at = NULL, started_at = ? WHERE id = ?", time.time(), thread_id)


def set_run(tx: Tx, thread_id: int, run: int) -> None:
    tx.run("UPDATE webhook_threads SET run = ? WHERE id = ?", run, thread_id)


def set_slot(tx: Tx, thread_id: int, slot: str) -> None:
    tx.run("UPDATE webhook_threads SET slot = ? WHERE id = ?", slot, thread_id)


def set_card(tx: Tx, thread_id: int, card: str) -> None:
    tx.run("UPDATE webhook_threads SET card = ? WHERE id = ?", card, thread_id)


def delete_old(tx: Tx, *, before: float) -> None:
    """Delete old threads with their conversations, because a conversation's current session is never pruned."""
    query = "DELETE FROM webhook_threads WHERE active_at < ? AND due_at IS NULL RETURNING conversation"
    for (conversation,) in tx.all(query, before):
        if conversation:
            sessions.delete_conversation(tx, conversation)
