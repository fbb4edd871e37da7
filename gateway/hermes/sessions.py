"""Imports sessions and their messages from `state.db`, in batches."""

import json
import re
import sqlite3
from collections.abc import Iterator
from itertools import chain

from core.base.text import Phrase, truncate_line
from core.maintenance.bulk_writes import write_then_pause
from core.models.messages import Assistant, Message, ToolCall, ToolResult, User
from core.runs import rows
from core.sessions import sessions, transcript
from core.storage.dialect import replace_unstorable
from core.storage.sqlite import Tx
from gateway.hermes.migration import (
    Fingerprints,
    HermesRecord,
    Migration,
    decide_import,
    decode_json,
    digest,
    has_table,
    load_fingerprints,
    read_rows,
    save_fingerprints,
)
from gateway.hermes.origins import SessionOrigins, is_subagent

MESSAGES_PER_WRITE = 2000  # a running gateway has to wait for each write

_ID = re.compile(r"[\w.-]{1,128}")  # it is used as a file name
_MESSAGE_STATS = "SELECT count(*) AS count, max(id) AS last, max(timestamp) AS at FROM messages WHERE session_id = ?"
_MULTIPART_PREFIX = "\0json:"
_SUMMARY_PREFIXES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]")
_SOURCE = "hermes"  # `spending.source` of imported rows


async def import_sessions(migration: Migration, state: sqlite3.Connection, origins: SessionOrigins) -> None:
    if not has_table(state, "sessions"):
        return
    state.execute("CREATE INDEX in_order ON messages (session_id, id)")
    total = state.execute("SELECT count(*) AS count FROM sessions").fetchone()["count"]
    importer, done = _SessionImporter(migration, state, origins), 0
    while count := await write_then_pause(migration.services, importer.import_batch):
        done += count
        migration.progress(Phrase("Sessions: {done} of {total}…", done=done, total=total))


class _SessionImporter:
    def __init__(self, migration: Migration, state: sqlite3.Connection, origins: SessionOrigins) -> None:
        self._migration, self._state, self._origins = migration, state, origins
        self._pending = read_rows(state, "sessions", "started_at, rowid")

    def import_batch(self, tx: Tx) -> int:
        """Import whole sessions, up to about `MESSAGES_PER_WRITE` messages. Returns how many sessions it examined."""
        examined = rows_handled = 0
        imported: dict[str, str] = {}  # each session's fingerprint in Hermes
        while rows_handled < MESSAGES_PER_WRITE and (session := next(self._pending, None)):
            examined += 1
            rows_handled += 1
            stats = self._state.execute(_MESSAGE_STATS, [session["id"]]).fetchone()
            theirs = digest([stats["count"], stats["last"], session.get("rewind_count"), session.get("title")])
            if self._should_import(tx, session["id"], theirs):
                self._write_session(tx, session, stats["at"] or session["started_at"])
                _write_spending(tx, self._migration, session)
                tx.run("DELETE FROM entries WHERE session = ?", session["id"])
                imported[session["id"]] = theirs
                rows_handled += stats["count"]
        messages = chain.from_iterable(map(self._messages, imported))
        message_count = transcript.import_messages(tx, messages, self._migration.services.secrets)
        fingerprints = {
            session_id: Fingerprints(theirs, _fingerprint(tx, session_id) or "")
            for session_id, theirs in imported.items()
        }
        save_fingerprints(tx, "session", fingerprints)
        for session_id in imported:
            if route := self._origins.routes.get(session_id):
                _make_current(tx, session_id, route)
        self._migration.report.imported.update(sessions=len(imported), messages=message_count)
        return examined

    def _should_import(self, tx: Tx, session_id: str, theirs: str) -> bool:
        if not _ID.fullmatch(session_id):
            self._migration.report_skipped(f"session {session_id!r}", Phrase("That cannot be an id."))
            return False
        decision = decide_import(load_fingerprints(tx, "session", session_id), theirs, _fingerprint(tx, session_id))
        return self._migration.should_import(f"session {session_id}", decision)

    def _write_session(self, tx: Tx, session: HermesRecord, active_at: float) -> None:
        origin, title = (
            self._origins.resolve(session),
            self._migration.services.secrets.mask(session.get("title") or ""),
        )
        tx.run(
            "INSERT INTO sessions (id, conversation, owner, audience, title, parent, created_at, active_at)"
            " VALUES (?1, ?2, ?3, ?4, ?5, (SELECT id FROM sessions WHERE id = ?6), ?7, ?8)"
            " ON CONFLICT DO UPDATE SET title = ?5, active_at = ?8",
            session["id"],
            origin.conversation.key if origin.conversation else None,
            origin.owner,
            origin.audience.key,
            truncate_line(title, sessions.MAX_TITLE_LENGTH) or None,
            session.get("parent_session_id") if is_subagent(session) else None,
            session["started_at"],
            active_at,
        )

    def _messages(self, session: str) -> Iterator[tuple[str, Message, float, bool]]:
        for row in self._state.execute("SELECT * FROM messages WHERE session_id = ? ORDER BY id", [session]):
            if message := _parse_message(row):
                yield session, message, row["timestamp"], row.get("active") != 0


def _fingerprint(tx: Tx, session: str) -> str | None:
    query = """
        SELECT json_array(title, conversation, (SELECT max(id) || ' ' || sum(active) FROM entries WHERE session = ?1))
        FROM sessions WHERE id = ?1
    """
    if rows.list_open(tx, session):
        return "in use"
    state = tx.value(query, session)
    return digest(state) if state else None  # hashed, so that erasing a session leaves no copy of its title


def _make_current(tx: Tx, session: str, route: HermesRecord) -> None:
    """Make a session its conversation's current one.

    Nothing changes if Hermes would have started a new session, or if the conversation has continued here.
    """
    key = sessions.get(tx, session).conversation
    if not key or route.get("suspended") or route.get("expiry_finalized"):
        return
    if (other := sessions.current(tx, key)) and other != session and not sessions.is_empty(tx, other):
        previous = load_fingerprints(tx, "session", other)
        if not (previous and previous.ours == _fingerprint(tx, other)):
            return
    tx.run("REPLACE INTO conversations VALUES (?, ?)", key, session)
    sessions.touch(tx, session)  # so that `session_reset` does not count the time before the import as idle
    override = route.get("model_override") or {}
    sessions.set_options(tx, session, model=override.get("model"), provider=override.get("provider"))


def _write_spending(tx: Tx, migration: Migration, session: HermesRecord) -> None:
    """Record a session's total tokens and cost as one row of `spending`."""
    kinds = ("input", "output", "cache_read", "cache_write", "reasoning")
    uncached, output, cache_read, cache_write, reasoning = (session.get(f"{kind}_tokens") or 0 for kind in kinds)
    tx.run("DELETE FROM spending WHERE session = ? AND source = ?", session["id"], _SOURCE)
    if uncached or output:
        tx.run(
            "INSERT INTO spending (at, profile, person, session, source, about, provider, model, input, output,"
            " cache_read, cache_write, reasoning, dollars)"
            " SELECT created_at, ?, owner, id, ?, '', ?, ?, ?, ?, ?, ?, ?, ? FROM sessions WHERE id = ?",
            migration.home.profile,
            _SOURCE,
            session.get("billing_provider") or "",
            session.get("model") or "",
            uncached + cache_read + cache_write,
            output,
            cache_read,
            cache_write,
            reasoning,
            session.get("actual_cost_usd") or session.get("estimated_cost_usd") or None,
            session["id"],
        )


def _parse_message(row: HermesRecord) -> Message | None:
    text = _content_text(row["content"])
    match row["role"]:
        case "user":
            return User("", preface=text) if text.startswith(_SUMMARY_PREFIXES) else User(text)
        case "assistant":
            return Assistant(text, parse_tool_calls(row), _content_text(row.get("reasoning")))
        case "tool":
            return ToolResult(row["tool_call_id"] or "", row.get("tool_name") or "", text)
    return None


def parse_tool_calls(row: HermesRecord) -> tuple[ToolCall, ...]:
    calls = decode_json(row["tool_calls"]) if row["tool_calls"] else None
    return tuple(_parse_tool_call(call) for call in calls if isinstance(call, dict)) if isinstance(calls, list) else ()


def _parse_tool_call(call: HermesRecord) -> ToolCall:
    function = call.get("function") or call
    arguments = function.get("arguments") or "{}"
    arguments_json = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(
        _content_text(call.get("id") or call.get("call_id")),
        _content_text(function.get("name")),
        _content_text(arguments_json),
    )


def _content_text(content: object) -> str:
    """Return the text of a message's content, which may be a JSON list of parts."""
    if isinstance(content, str) and content.startswith(_MULTIPART_PREFIX):
        parts = decode_json(content.removeprefix(_MULTIPART_PREFIX))
        content = "\n".join(map(_part_text, parts if isinstance(parts, list) else [parts]))
    return str(replace_unstorable(content or ""))


def _part_text(part: object) -> str:
    return str(part.get("text", part.get("text_summary", "[An image.]")) if isinstance(part, dict) else part)
