"""Full-text search of the transcripts that a caller may see, summarised parts included."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from core.agent import documents
from core.storage.sqlite import Row, Tx

if TYPE_CHECKING:
    from core.agent.turn import Turn

MOST_HITS = 10
MOST_TERMS = 8
MOST_READ_THROUGH = 1000  # messages
EXCERPT = 150  # characters on each side of a match
NEIGHBOURS = 3
MESSAGE_CHARACTERS = 4000

_TERM = re.compile(r'["“]([^"”]+)["”]|([^\s"“”]+)')
_TEXT = "json_extract(e.body, '$.text')"
_BOTH = "entries e JOIN sessions s ON s.id = e.session"
_COLUMNS = f"e.id, e.session, e.kind, e.at, s.title, {_TEXT} AS text"
_SEEN = """(s.id = :session OR s.owner = :person
    AND (:private OR NOT s.direct AND substr(s.conversation, 1, length(:chat)) = :chat))"""
_ORIGINAL = f"NOT e.copied AND {_TEXT} != '' AND json_extract(e.body, '$.name') IS NOT 'session_search'"
_SPEAKERS = {"user": "user", "assistant": "you", "result": "tool"}


@dataclass(frozen=True)
class Scope:
    """In private, all the caller's own sessions. In a group, only those held in that chat."""

    person: str
    session: str
    private: bool
    chat: str | None  # how the keys of its conversations begin
    run: int  # its own words would match every query
    zone: ZoneInfo | None

    @classmethod
    def of(cls, turn: Turn) -> Scope:
        origin = turn.work.origin
        chat = f"{origin.platform}|{origin.chat}|" if origin else None
        return cls(turn.caller.id, turn.session.id, turn.in_private, chat, turn.run.id, turn.profile.settings.zone)


def search(tx: Tx, scope: Scope, query: str) -> str:
    """Newest first."""
    given = ((quoted or word).strip()[:100] for quoted, word in _TERM.findall(query[:1000]) if word != "AND")
    if not (terms := list(filter(None, given))[:MOST_TERMS]):
        return ""
    patterns = [re.compile(re.escape(term), re.IGNORECASE) for term in terms]
    trigrams = " ".join({f'"{term[at : at + 3]}"' for term in terms for at in range(len(term) - 2)})
    values = vars(scope) | {"trigrams": trigrams}
    # The index spans everyone's sessions and holds no word of under three characters, as most are in Chinese.
    # So a short history, or a short word, is looked for by reading the caller's own messages through.
    candidates = f"SELECT e.id FROM sessions s CROSS JOIN entries e ON e.session = s.id WHERE {_SEEN}"
    if trigrams and tx.connection.execute(f"{candidates} LIMIT 1 OFFSET {MOST_READ_THROUGH}", values).fetchall():
        candidates = f"SELECT rowid FROM entry_trigrams(:trigrams) WHERE +rowid IN ({candidates})"
    sql = f"""SELECT {_COLUMNS} FROM {_BOTH} WHERE e.id IN ({candidates}) AND {_ORIGINAL}
        AND NOT (e.run IS :run AND e.active) ORDER BY e.id DESC"""
    rows = tx.connection.execute(sql, values)
    hits = list(islice((row for row in rows if all(each.search(row["text"]) for each in patterns)), MOST_HITS))
    rows.close()
    return "\n".join(_line(scope, row, _excerpt(row["text"], patterns[0])) for row in hits)


def around(tx: Tx, scope: Scope, entry: int) -> str:
    find = f"SELECT s.id FROM {_BOTH} WHERE e.id = :entry AND {_SEEN}"
    values = vars(scope) | {"entry": min(max(entry, 0), 2**62)}
    side = f"SELECT {_COLUMNS} FROM {_BOTH} WHERE e.session = ({find}) AND {_ORIGINAL}"
    before = tx.connection.execute(f"{side} AND e.id < :entry ORDER BY e.id DESC LIMIT {NEIGHBOURS}", values).fetchall()
    after = tx.connection.execute(f"{side} AND e.id >= :entry ORDER BY e.id LIMIT {NEIGHBOURS + 1}", values).fetchall()
    return "\n".join(
        _line(scope, row, row["text"] if row["id"] == entry else documents.capped(row["text"], MESSAGE_CHARACTERS))
        for row in (*reversed(before), *after)
    )


def recent(tx: Tx, scope: Scope) -> str:
    """Each session by its first message."""
    latest = f"SELECT s.id, s.title FROM sessions s WHERE {_SEEN} ORDER BY s.active_at DESC LIMIT {MOST_HITS}"
    first = "SELECT min(id) FROM entries WHERE session = s.id"
    sql = f"SELECT {_COLUMNS} FROM ({latest}) s JOIN entries e ON e.id = ({first})"
    rows = tx.connection.execute(sql, vars(scope)).fetchall()
    return "\n".join(_line(scope, row, " ".join((row["text"] or "")[: 2 * EXCERPT].split())) for row in rows)


def _excerpt(text: str, pattern: re.Pattern[str]) -> str:
    found = pattern.search(text)
    assert found
    return " ".join(text[max(found.start() - EXCERPT, 0) : found.end() + EXCERPT].split())


def _line(scope: Scope, row: Row, text: str) -> str:
    when = datetime.fromtimestamp(row["at"], scope.zone)
    title = f" in {row['title']}" if row["title"] else ""
    return f"#{row['id']} {when:%Y-%m-%d %H:%M}{title}, {_SPEAKERS[row['kind']]}: {text}"
