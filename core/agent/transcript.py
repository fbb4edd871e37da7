"""A session's append-only history. It is the loop's whole state, so resuming is just running."""

import time
from dataclasses import dataclass

from core.models.messages import Assistant, Message, ToolResult, User
from core.secrets import Secrets
from core.storage import records
from core.storage.sqlite import Tx


@dataclass(frozen=True)
class Started:
    """An unrepeatable call began. With no result after it, its outcome is unknown."""

    call_id: str


Entry = Message | Started

_KINDS: dict[str, type[Entry]] = {"user": User, "assistant": Assistant, "result": ToolResult, "started": Started}
_NAMES = {kind: name for name, kind in _KINDS.items()}


def append(tx: Tx, session: str, run_id: int | None, entry: Entry, secrets: Secrets) -> Entry:
    """Returns the entry as it was stored."""
    body, now = records.dump(entry), time.time()
    if (masked := secrets.mask(body)) != body:
        entry, body = records.load(type(entry), masked), masked
    row = (session, run_id, _NAMES[type(entry)], body, now)
    tx.run("INSERT INTO entries (session, run, kind, body, at) VALUES (?, ?, ?, ?, ?)", *row)
    tx.run("UPDATE sessions SET active_at = ? WHERE id = ?", now, session)
    return entry


def load(tx: Tx, session: str) -> list[Entry]:
    """What is in the model's context, oldest first."""
    query = "SELECT kind, body FROM entries WHERE session = ? AND active = 1 ORDER BY id"
    return [records.load(_KINDS[kind], body) for kind, body in tx.all(query, session)]
