"""Reads the entries that a search may show. Every query here checks the scope."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from core.search.scope import IS_VISIBLE, SearchScope
from core.search.words import readable_result
from core.storage.sqlite import Tx

_TEXT = "json_extract(e.body, '$.text')"
_SELECT = f"""SELECT e.id, e.session, s.title, e.kind, json_extract(e.body, '$.name'), e.at, {_TEXT}
    FROM entries e CROSS JOIN sessions s ON s.id = e.session"""
_IS_SPOKEN = "NOT copied AND kind IN ('user', 'assistant')"  # the condition of the index `messages_by_session`
_IS_SHOWN = f"{IS_VISIBLE} AND NOT copied AND {_TEXT} != '' AND NOT (e.run IS :run AND e.active)"


@dataclass(frozen=True)
class FoundMessage:
    """An entry that has text."""

    id: int
    session: str
    title: str | None
    kind: str
    tool: str | None  # set for a tool's result
    at: float
    stored_text: str

    @property
    def text(self) -> str:
        return readable_result(self.stored_text) if self.tool else self.stored_text


def load(tx: Tx, scope: SearchScope, entries: Iterable[int]) -> list[FoundMessage]:
    """Return those of the entries that may be shown."""
    condition = "e.id IN (SELECT value FROM json_each(:entries))"
    return _select(tx, scope, condition, entries=json.dumps(list(entries)))


def load_neighbours(
    tx: Tx, scope: SearchScope, message: FoundMessage, count: int
) -> tuple[list[FoundMessage], list[FoundMessage]]:
    """Return what was said before a message in its session, and what was said after it, each nearest first."""
    spoken = f"e.session = :of AND {_IS_SPOKEN} AND e.id"
    values = {"of": message.session, "entry": message.id}
    return (
        _select(tx, scope, f"{spoken} < :entry", f"ORDER BY e.id DESC LIMIT {count:d}", **values),
        _select(tx, scope, f"{spoken} > :entry", f"ORDER BY e.id LIMIT {count:d}", **values),
    )


def load_session_starts(tx: Tx, scope: SearchScope, count: int) -> list[FoundMessage]:
    """Return the first message of each of the most recently active sessions."""
    first = f"SELECT id FROM entries e WHERE session = s.id AND {_IS_SPOKEN} AND {_TEXT} != '' ORDER BY id LIMIT 1"
    query = f"SELECT ({first}) FROM sessions s WHERE {IS_VISIBLE} ORDER BY active_at DESC LIMIT {count:d}"
    starts = [entry for (entry,) in tx.connection.execute(query, scope.values)]
    return sorted(load(tx, scope, starts), key=lambda message: starts.index(message.id))


def _select(tx: Tx, scope: SearchScope, condition: str, order: str = "", **values: object) -> list[FoundMessage]:
    query = f"{_SELECT} WHERE {condition} AND {_IS_SHOWN} {order}"
    return [FoundMessage(*row) for row in tx.connection.execute(query, scope.values | values)]
