"""Sessions, and which one each conversation is in."""

import json
import os
import time
from typing import Any

from core.frozen import frozen
from core.models.model import Choice
from core.refusal import Refusal
from core.storage.sqlite import Row, Tx

LONGEST_TITLE = 100


@frozen
class Conversation:
    """A place in a chat that has one session at a time."""

    platform: str
    chat: str
    thread: str = ""
    person: str = ""  # empty where everyone there shares it

    @property
    def key(self) -> str:
        return f"{self.platform}|{self.chat}|{self.thread}|{self.person}"

    @staticmethod
    def of(key: str) -> "Conversation":
        return Conversation(*key.split("|", 3))

    def is_in_chat_of(self, other: "Conversation") -> bool:
        return (self.platform, self.chat) == (other.platform, other.chat)


@frozen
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

    @property
    def choice(self) -> Choice:
        return Choice(*(self.options.get(key, "") for key in ("model", "provider", "effort")))


def create(tx: Tx, owner: str, *, direct: bool, conversation: str | None = None, parent: str | None = None) -> str:
    """With a `conversation`, the new session becomes its current one."""
    session, now = f"{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(6).hex()}", time.time()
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
    return from_row(row)


def from_row(row: Row) -> Session:
    return Session(**{**row, "direct": bool(row["direct"]), "options": json.loads(row["options"])})


def current(tx: Tx, conversation: str) -> str | None:
    session: str | None = tx.value("SELECT session FROM conversations WHERE key = ?", conversation)
    return session


def set_options(tx: Tx, session: str, **options: object) -> None:
    """None removes an option."""
    tx.run("UPDATE sessions SET options = json_patch(options, ?) WHERE id = ?", json.dumps(options), session)


def options_in(tx: Tx, conversation: str) -> dict[str, Any]:
    session = current(tx, conversation)
    return get(tx, session).options if session else {}


def is_empty(tx: Tx, session: str) -> bool:
    return not tx.value("SELECT 1 FROM entries WHERE session = ? LIMIT 1", session)


def touch(tx: Tx, session: str) -> None:
    tx.run("UPDATE sessions SET active_at = ? WHERE id = ?", time.time(), session)


def set_title(tx: Tx, session: str, title: str) -> None:
    tx.run("UPDATE sessions SET title = ? WHERE id = ?", title, session)


def as_title(typed: str) -> str:
    if len(title := " ".join(typed.split())) > LONGEST_TITLE:
        raise Refusal("A title can have at most {limit} characters.", limit=LONGEST_TITLE)
    return title
