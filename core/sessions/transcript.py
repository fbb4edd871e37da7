"""Reads and writes a session's transcript: its append-only list of entries.

The active entries, in the order of their ids, are the model's context. They are also the agent loop's only state, so a
run resumes by loading them and continuing.
"""

import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from core.base.secrets import Secrets
from core.models.messages import Assistant, Message, ToolCall, ToolResult, User
from core.storage import records
from core.storage.sqlite import Tx


@dataclass(frozen=True)
class CallStarted:
    """Records that an unrepeatable tool call began. If no result follows it, the call's outcome is unknown."""

    call_id: str


Entry = Message | CallStarted


@dataclass(frozen=True)
class StoredEntry:
    """An entry with its id, its run and its time."""

    id: int
    run: int | None
    at: float
    entry: Entry


_TYPE_BY_KIND: dict[str, type[Entry]] = {
    "user": User,
    "assistant": Assistant,
    "result": ToolResult,
    "started": CallStarted,
}
_KIND_BY_TYPE = {entry_type: kind for kind, entry_type in _TYPE_BY_KIND.items()}


def append(tx: Tx, session: str, run_id: int | None, entry: Entry, secrets: Secrets) -> Entry:
    """Add an entry, and return it as it was stored, with secrets masked."""
    body, now = records.dump(entry), time.time()
    if secrets.mask(body) != body:
        if isinstance(entry, Assistant):
            entry = replace(entry, calls=tuple(_mark_if_masked(call, secrets) for call in entry.calls))
        body = secrets.mask(records.dump(entry))
        entry = records.load(type(entry), body)
    row = (session, run_id, _KIND_BY_TYPE[type(entry)], body, now)
    tx.run("INSERT INTO entries (session, run, kind, body, at) VALUES (?, ?, ?, ?, ?)", *row)
    tx.run("UPDATE sessions SET active_at = ? WHERE id = ?", now, session)
    return entry


def _mark_if_masked(call: ToolCall, secrets: Secrets) -> ToolCall:
    stored = records.dump(call)
    return call if secrets.mask(stored) == stored else replace(call, is_masked=True)


def import_messages(tx: Tx, past: Iterable[tuple[str, Message, float, bool]], secrets: Secrets) -> int:
    """Add messages from another program, and return how many there were.

    Each comes as (session, message, time, whether it is in the context).
    """
    rows = (
        (session, _KIND_BY_TYPE[type(message)], secrets.mask(records.dump(message)), at, active)
        for session, message, at, active in past
    )
    query = "INSERT INTO entries (session, kind, body, at, active) VALUES (?, ?, ?, ?, ?)"
    return tx.connection.executemany(query, rows).rowcount


def load(tx: Tx, session: str) -> list[Entry]:
    """Return the entries in the model's context, oldest first."""
    query = "SELECT kind, body FROM entries WHERE session = ? AND active = 1 ORDER BY id"
    return [records.load(_TYPE_BY_KIND[kind], body) for kind, body in tx.all(query, session)]


def load_stored(tx: Tx, session: str) -> list[StoredEntry]:
    """Return the same entries as `load`, each with its id, run and time."""
    query = "SELECT id, run, at, kind, body FROM entries WHERE session = ? AND active = 1 ORDER BY id"
    return [
        StoredEntry(id_, run, at, records.load(_TYPE_BY_KIND[kind], body))
        for id_, run, at, kind, body in tx.all(query, session)
    ]


def list_seen(tx: Tx, session: str) -> set[str]:
    """Return the fingerprints of the thread's messages that the model's context shows."""
    query = """
        SELECT seen.value FROM entries, json_each(body, '$.seen') seen
        WHERE session = ? AND active = 1 AND kind = 'user'
    """
    return {fingerprint for (fingerprint,) in tx.all(query, session)}


def context_version(tx: Tx, session: str) -> int | None:
    """Return a value that changes whenever the context is replaced, and not when an entry is appended."""
    first: int | None = tx.value("SELECT min(id) FROM entries WHERE session = ? AND active = 1", session)
    return first


def replace_context(tx: Tx, session: str, context: Iterable[StoredEntry]) -> None:
    """Make these entries the whole context. The previous ones stay in the transcript, as inactive entries.

    The new rows are marked `copied`, which keeps them out of searches and exports.
    """
    tx.run("UPDATE entries SET active = 0 WHERE session = ? AND active = 1", session)
    tx.connection.executemany(
        "INSERT INTO entries (session, run, kind, body, copied, at) VALUES (?, ?, ?, ?, 1, ?)",
        (
            (session, stored.run, _KIND_BY_TYPE[type(stored.entry)], records.dump(stored.entry), stored.at)
            for stored in context
        ),
    )


def deactivate_from(tx: Tx, session: str, entry_id: int) -> None:
    """Take an entry, and all that follow it, out of the context. They stay in the transcript."""
    tx.run("UPDATE entries SET active = 0 WHERE session = ? AND active = 1 AND id >= ?", session, entry_id)


def copy_context(tx: Tx, session: str, *, to: str) -> None:
    """Append a copy of a session's context to another session."""
    query = """
        INSERT INTO entries (session, run, kind, body, at)
        SELECT ?, run, kind, body, at FROM entries WHERE session = ? AND active = 1 ORDER BY id
    """
    tx.run(query, to, session)


def replace_text(tx: Tx, session: str, old: str, new: str) -> None:
    """Replace a text in every entry of a session, as when a file that they name has moved."""
    old, new = (json.dumps(text, ensure_ascii=False)[1:-1] for text in (old, new))
    tx.run("UPDATE entries SET body = replace(body, ?1, ?2) WHERE session = ?3 AND instr(body, ?1)", old, new, session)


def delete_entries(tx: Tx, entry_ids: Sequence[int]) -> int:
    """Delete entries and return how many there were. Their text stays in the search index until it is merged."""
    return tx.run("DELETE FROM entries WHERE id IN (SELECT value FROM json_each(?))", json.dumps(entry_ids)).rowcount


def last_answer(tx: Tx, session: str, run_id: int) -> Assistant:
    """Return the last answer of a run, which must have one."""
    query = "SELECT body FROM entries WHERE session = ? AND run = ? AND kind = 'assistant' ORDER BY id DESC LIMIT 1"
    return records.load(Assistant, tx.value(query, session, run_id))


def context_tokens(tx: Tx, session: str) -> int:
    """Return the size of the context, as the provider counted it at the latest answer."""
    query = """
        SELECT coalesce(json_extract(body, '$.usage.input'), 0) + coalesce(json_extract(body, '$.usage.output'), 0)
        FROM entries WHERE session = ? AND active = 1 AND kind = 'assistant' ORDER BY id DESC LIMIT 1
    """
    return tx.value(query, session) or 0


def messages_in(entries: Iterable[Entry]) -> list[Message]:
    return [entry for entry in entries if not isinstance(entry, CallStarted)]
