"""Full-text search of the transcripts that a caller may see, including the parts that were summarised."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from core.base.text import shorten
from core.platforms.audience import Audience
from core.storage.sqlite import Row, Tx

if TYPE_CHECKING:
    from core.runs.execution import Execution

MAX_HITS = 10
MAX_TERMS = 8
MAX_SCANNED_MESSAGES = 1000  # a longer history is searched through the index
EXCERPT_CHARACTERS = 150  # on each side of a match
NEIGHBOURS = 3
MAX_MESSAGE_CHARACTERS = 4000

_TERM = re.compile(r'["“]([^"”]+)["”]|([^\s"“”]+)')
_TEXT = "json_extract(e.body, '$.text')"
_ENTRIES_AND_SESSIONS = "entries e JOIN sessions s ON s.id = e.session"
_COLUMNS = f"e.id, e.session, e.kind, e.at, s.title, {_TEXT} AS text"
_IS_VISIBLE = """(s.id = :session OR s.owner = :person
    AND (:private OR s.audience IN (SELECT value FROM json_each(:audiences))))"""
# Leaves out the copies that compression makes, entries without text, and the results of earlier searches.
_IS_SEARCHABLE = f"NOT e.copied AND {_TEXT} != '' AND json_extract(e.body, '$.name') IS NOT 'session_search'"
_SPEAKERS = {"user": "user", "assistant": "you", "result": "tool"}


@dataclass(frozen=True)
class SearchScope:
    """The sessions that a search may read. The fields are also the queries' named parameters.

    These are the current session and the caller's own: all of them in private, and in a room those that it may read.
    """

    person: str
    session: str
    private: bool
    audiences: str  # the keys of the readable audiences, as JSON
    run: int  # the current run is excluded, because its own messages would match every query
    zone: ZoneInfo | None

    @classmethod
    def of(cls, execution: Execution) -> SearchScope:
        return cls(
            execution.caller.id,
            execution.session.id,
            execution.audience == Audience.person(execution.caller.id),
            json.dumps([audience.key for audience in execution.audience.readable]),
            execution.run.id,
            execution.effective.zone,
        )


def search(tx: Tx, scope: SearchScope, query: str) -> str:
    """Return excerpts of the messages that contain every word or quoted phrase of the query, newest first."""
    raw_terms = ((quoted or word).strip()[:100] for quoted, word in _TERM.findall(query[:1000]) if word != "AND")
    if not (terms := list(filter(None, raw_terms))[:MAX_TERMS]):
        return ""
    patterns = [re.compile(re.escape(term), re.IGNORECASE) for term in terms]
    trigrams = " ".join({f'"{term[start : start + 3]}"' for term in terms for start in range(len(term) - 2)})
    values = vars(scope) | {"trigrams": trigrams}
    # The index covers everyone's sessions, and cannot find words of under three characters (most Chinese words).
    # So for a short history or short words, scan the caller's own messages instead.
    candidates = f"SELECT e.id FROM sessions s CROSS JOIN entries e ON e.session = s.id WHERE {_IS_VISIBLE}"
    if trigrams and tx.connection.execute(f"{candidates} LIMIT 1 OFFSET {MAX_SCANNED_MESSAGES}", values).fetchall():
        # The `+` stops SQLite from querying the index once for each candidate.
        candidates = f"SELECT rowid FROM entry_trigrams(:trigrams) WHERE +rowid IN ({candidates})"
    sql = f"""SELECT {_COLUMNS} FROM {_ENTRIES_AND_SESSIONS} WHERE e.id IN ({candidates}) AND {_IS_SEARCHABLE}
        AND NOT (e.run IS :run AND e.active) ORDER BY e.id DESC"""
    rows = tx.connection.execute(sql, values)
    hits = list(islice((row for row in rows if all(pattern.search(row["text"]) for pattern in patterns)), MAX_HITS))
    rows.close()
    return "\n".join(_format_hit(scope, row, _excerpt(row["text"], patterns[0])) for row in hits)


def read_around(tx: Tx, scope: SearchScope, entry: int) -> str:
    """Return one message in full, with a few truncated messages before and after it."""
    session_query = f"SELECT s.id FROM {_ENTRIES_AND_SESSIONS} WHERE e.id = :entry AND {_IS_VISIBLE}"
    values = vars(scope) | {"entry": min(max(entry, 0), 2**62)}
    messages_query = (
        f"SELECT {_COLUMNS} FROM {_ENTRIES_AND_SESSIONS} WHERE e.session = ({session_query}) AND {_IS_SEARCHABLE}"
    )
    before = tx.connection.execute(
        f"{messages_query} AND e.id < :entry ORDER BY e.id DESC LIMIT {NEIGHBOURS}", values
    ).fetchall()
    after = tx.connection.execute(
        f"{messages_query} AND e.id >= :entry ORDER BY e.id LIMIT {NEIGHBOURS + 1}", values
    ).fetchall()
    return "\n".join(
        _format_hit(
            scope,
            row,
            row["text"]
            if row["id"] == entry
            else shorten(row["text"], MAX_MESSAGE_CHARACTERS, whole=f"message {row['id']}"),
        )
        for row in (*reversed(before), *after)
    )


def list_recent(tx: Tx, scope: SearchScope) -> str:
    """List the most recently active sessions, each with the start of its first message."""
    latest = f"SELECT s.id, s.title FROM sessions s WHERE {_IS_VISIBLE} ORDER BY s.active_at DESC LIMIT {MAX_HITS}"
    first = "SELECT min(id) FROM entries WHERE session = s.id"
    sql = f"SELECT {_COLUMNS} FROM ({latest}) s JOIN entries e ON e.id = ({first})"
    rows = tx.connection.execute(sql, vars(scope)).fetchall()
    return "\n".join(
        _format_hit(scope, row, " ".join((row["text"] or "")[: 2 * EXCERPT_CHARACTERS].split())) for row in rows
    )


def _excerpt(text: str, pattern: re.Pattern[str]) -> str:
    found = pattern.search(text)
    assert found
    return " ".join(text[max(found.start() - EXCERPT_CHARACTERS, 0) : found.end() + EXCERPT_CHARACTERS].split())


def _format_hit(scope: SearchScope, row: Row, text: str) -> str:
    when = datetime.fromtimestamp(row["at"], scope.zone)
    title = f" in {row['title']}" if row["title"] else ""
    return f"#{row['id']} {when:%Y-%m-%d %H:%M}{title}, {_SPEAKERS[row['kind']]}: {text}"
