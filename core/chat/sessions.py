"""Sessions, and which one each conversation is in."""

import json
import os
import time
from dataclasses import dataclass
from typing import Any

from core.storage.sqlite import Tx


@dataclass(frozen=True)
class Session:
    id: str
    conversation: str | None
    owner: str
    direct: bool
    title: str | None
    parent: str | None  # the session whose run started this one, and whose `/stop` ends it
    options: dict[str, Any]  # choices made with commands such as `/model`
    created_at: float
    active_at: float


def create(tx: Tx, owner: str, *, direct: bool, conversation: str | None = None, parent: str | None = None) -> str:
    """With a `conversation`, the new session becomes its current one."""
    session, now = f"{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(4).hex()}", time.time()
    tx.run(
        "INSERT INTO sessions (id, conversation, owner, direct, parent, created_at, active_at) VALUES (?,?,?,?,?,?,?)",
        *(session, conversation, owner, direct, parent, now, now),
    )
    if conversation:
        tx.run("REPLACE INTO conversations VALUES (?, ?)", conversation, session)
    return session


def get(tx: Tx, session: str) -> Session:
    row = tx.one("SELECT * FROM sessions WHERE id = ?", session)
    assert row is not None
    return Session(**{**row, "direct": bool(row["direct"]), "options": json.loads(row["options"])})


def current(tx: Tx, conversation: str) -> str | None:
    session: str | None = tx.value("SELECT session FROM conversations WHERE key = ?", conversation)
    return session


def set_options(tx: Tx, session: str, **options: object) -> None:
    """None removes an option."""
    tx.run("UPDATE sessions SET options = json_patch(options, ?) WHERE id = ?", json.dumps(options), session)
