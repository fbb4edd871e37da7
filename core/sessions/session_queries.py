"""Lists and exports everyone's sessions, for the command line.

An empty `source` or `owner` matches every session. A source is a platform's name, or `background`.
"""

import json
from typing import Any

from core.storage.sqlite import Row, Tx

_SOURCE = "coalesce(substr(conversation, 1, instr(conversation, '|') - 1), 'background')"
_FILTER = f"?1 IN ('', {_SOURCE}) AND ?2 IN ('', owner)"
_COLUMNS = f"id, {_SOURCE} AS source, owner, title, conversation, parent, created_at, active_at"
_ROLES = {"user": "user", "assistant": "assistant", "result": "tool"}


def list_recent(tx: Tx, source: str, owner: str, limit: int) -> list[Row]:
    """Return top-level sessions, latest first, each with its count of messages and a preview. Limit 0 returns all."""
    query = f"""
        SELECT *, (SELECT count(*) FROM entries WHERE session = s.id AND kind != 'started' AND NOT copied) AS messages,
            (SELECT substr(json_extract(body, '$.text'), 1, 200) FROM entries WHERE id =
                (SELECT min(id) FROM entries WHERE session = s.id)) AS preview
        FROM (SELECT {_COLUMNS} FROM sessions WHERE {_FILTER} AND parent IS NULL ORDER BY active_at DESC LIMIT ?3) s
    """
    return tx.all(query, source, owner, min(limit, 2**31) or -1)


def list_matching(tx: Tx, source: str, owner: str, session: str = "") -> list[Row]:
    """Return sessions, oldest first, subagents' included. With a `session`, return only that one."""
    query = f"SELECT {_COLUMNS} FROM sessions WHERE {_FILTER} AND ?3 IN ('', id) ORDER BY created_at"
    return tx.all(query, source, owner, session)


def ids_starting_with(tx: Tx, prefix: str, limit: int) -> list[str]:
    """Return the ids in order. An empty prefix matches none."""
    query = "SELECT id FROM sessions WHERE ?1 != '' AND id >= ?1 AND id < ?1 || char(1114111) ORDER BY id LIMIT ?2"
    return [session for (session,) in tx.all(query, prefix, limit)]


def export(tx: Tx, session: Row) -> dict[str, Any]:
    """Return a row from `list_matching` with all its messages, ready to be written as JSON."""
    query = "SELECT kind, body, at FROM entries WHERE session = ? AND kind != 'started' AND NOT copied ORDER BY id"
    messages = []
    for kind, body, at in tx.run(query, session["id"]):
        fields = json.loads(body)
        fields.pop("raw", None)
        messages.append({"role": _ROLES[kind], "content": fields.pop("text"), "timestamp": at, **fields})
    return {**session, "messages": messages}
