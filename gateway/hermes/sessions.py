"""Sessions with their messages, streamed from `state.db`."""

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

MESSAGES_PER_WRITE = 2000  # a gateway that is running waits for each

_ID = re.compile(r"[\w.-]{1,128}")  # it names a file
_MESSAGE_STATS = "SELECT count(*) AS count, max(id) AS last, max(timestamp) AS at FROM messages WHERE session_id = ?"
_MULTIPART_PREFIX = "\0json:"
_SUMMARY_PREFIXES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]")
_SOURCE = "hermes"  # of a row of `spending`


async def import_sessions(move: Migration, state: sqlite3.Connection, origins: SessionOrigins) -> None:
    if not has_table(state, "sessions"):
        return
    state.execute("CREATE INDEX in_order ON messages (session_id, id)")
    total = state.execute("SELECT count(*) AS count FROM sessions").fetchone()["count"]
    history, done = _SessionImporter(move, state, origins), 0
    while count := await write_then_pause(move.services, history.import_batch):
        done += count
        move.progress(Phrase("Sessions: {done} of {total}…", done=done, total=total))


class _SessionImporter:
    def __init__(self, move: Migration, state: sqlite3.Connection, origins: SessionOrigins) -> None:
        self._migration, self._state, self._origins = move, state, origins
        self._pending = read_rows(state, "sessions", "started_at, rowid")

    def import_batch(self, tx: Tx) -> int:
        """Whole sessions only. Returns how many it looked at."""
        move, looked_at, work, marks = self._migration, 0, 0, {}
        while work < MESSAGES_PER_WRITE and (session := next(self._pending, None)):
            id_, looked_at, work = session["id"], looked_at + 1, work + 1
            extent = self._state.execute(_MESSAGE_STATS, [id_]).fetchone()
            theirs = digest([extent["count"], extent["last"], session.get("rewind_count"), session.get("title")])
            if not _ID.fullmatch(id_):
                move.report_skipped(f"session {id_!r}", Phrase("That cannot be an id."))
            elif move.should_import(
                f"session {id_}", decide_import(load_fingerprints(tx, "session", id_), theirs, _fingerprint(tx, id_))
            ):
                self._write_session(tx, session, extent["at"] or session["started_at"])
                _write_spending(tx, move, session)
                tx.run("DELETE FROM entries WHERE session = ?", id_)
                marks[id_], work = theirs, work + extent["count"]
        count = transcript.import_messages(tx, chain.from_iterable(map(self._messages, marks)), move.services.secrets)
        save_fingerprints(
            tx, "session", {id_: Fingerprints(theirs, _fingerprint(tx, id_) or "") for id_, theirs in marks.items()}
        )
        for id_ in filter(self._origins.routes.get, marks):
            _make_current(tx, id_, self._origins.routes[id_])
        move.report.imported.update(sessions=len(marks), messages=count)
        return looked_at

    def _write_session(self, tx: Tx, session: HermesRecord, active_at: float) -> None:
        place, title = self._origins.resolve(session), self._migration.services.secrets.mask(session.get("title") or "")
        tx.run(
            "INSERT INTO sessions (id, conversation, owner, direct, title, parent, created_at, active_at)"
            " VALUES (?1, ?2, ?3, ?4, ?5, (SELECT id FROM sessions WHERE id = ?6), ?7, ?8)"
            " ON CONFLICT DO UPDATE SET title = ?5, active_at = ?8",
            *(session["id"], place.conversation and place.conversation.key, place.owner, place.direct),
            truncate_line(title, sessions.MAX_TITLE_LENGTH) or None,
            session.get("parent_session_id") if is_subagent(session) else None,
            *(session["started_at"], active_at),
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
    return digest(facts) if (facts := tx.value(query, session)) else None  # the title must not outlive its session


def _make_current(tx: Tx, session: str, route: HermesRecord) -> None:
    """Unless Hermes would have started afresh, or the conversation has gone on here."""
    key = sessions.get(tx, session).conversation
    if not key or route.get("suspended") or route.get("expiry_finalized"):
        return
    if (other := sessions.current(tx, key)) and other != session and not sessions.is_empty(tx, other):
        earlier = load_fingerprints(tx, "session", other)
        if not (earlier and earlier.ours == _fingerprint(tx, other)):
            return
    tx.run("REPLACE INTO conversations VALUES (?, ?)", key, session)
    sessions.touch(tx, session)  # the time that the move took is no pause, to end it by `session_reset`
    chosen = route.get("model_override") or {}
    sessions.set_options(tx, session, model=chosen.get("model"), provider=chosen.get("provider"))


def _write_spending(tx: Tx, move: Migration, session: HermesRecord) -> None:
    kinds = ("input", "output", "cache_read", "cache_write", "reasoning")
    fresh, output, read, written, reasoning = (session.get(f"{kind}_tokens") or 0 for kind in kinds)
    tx.run("DELETE FROM spending WHERE session = ? AND source = ?", session["id"], _SOURCE)
    if fresh or output:
        tx.run(
            "INSERT INTO spending (at, profile, person, session, source, about, provider, model, input, output,"
            " cache_read, cache_write, reasoning, dollars)"
            " SELECT created_at, ?, owner, id, ?, '', ?, ?, ?, ?, ?, ?, ?, ? FROM sessions WHERE id = ?",
            *(move.home.profile, _SOURCE, session.get("billing_provider") or "", session.get("model") or ""),
            *(fresh + read + written, output, read, written, reasoning),
            *(session.get("actual_cost_usd") or session.get("estimated_cost_usd") or None, session["id"]),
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
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(
        _content_text(call.get("id") or call.get("call_id")),
        _content_text(function.get("name")),
        _content_text(written),
    )


def _content_text(content: object) -> str:
    if isinstance(content, str) and content.startswith(_MULTIPART_PREFIX):
        parts = decode_json(content.removeprefix(_MULTIPART_PREFIX))
        content = "\n".join(map(_part_text, parts if isinstance(parts, list) else [parts]))
    return str(replace_unstorable(content or ""))


def _part_text(part: object) -> str:
    return str(part.get("text", part.get("text_summary", "[An image.]")) if isinstance(part, dict) else part)
