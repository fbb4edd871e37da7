"""Reads and writes sessions, and records which session is current in each conversation."""

import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from core.base.errors import UserError
from core.models.model import ModelChoice
from core.platforms.audience import Audience
from core.storage.sqlite import Row, Tx

MAX_TITLE_LENGTH = 100
EVENT_PREFIX = "#event-"  # with a number, takes the place of the person in a conversation that a webhook started


@dataclass(frozen=True)
class Conversation:
    """A chat, a thread and a person, which together have one current session."""

    platform: str
    chat: str
    thread: str = ""
    person: str = ""  # empty if everyone in the chat or thread shares the session

    @property
    def key(self) -> str:
        return f"{self.platform}|{self.chat}|{self.thread}|{self.person}"

    @property
    def is_personal(self) -> bool:
        """Whether it is one person's own conversation in a room."""
        return bool(self.person) and not self.person.startswith(EVENT_PREFIX)

    @staticmethod
    def from_key(key: str) -> "Conversation":
        return Conversation(*key.split("|", 3))

    def is_same_chat(self, other: "Conversation") -> bool:
        return (self.platform, self.chat) == (other.platform, other.chat)


@dataclass(frozen=True)
class Session:
    """One history with the agent. Its entries are in the transcript."""

    id: str
    conversation: str | None  # a `Conversation.key`; None for the session of a job, a card or a subagent
    owner: str
    title: str | None
    parent: str | None  # the session whose run started this one, and whose `/stop` ends it
    options: dict[str, Any]  # choices made with commands such as `/model`
    created_at: float
    active_at: float
    audience: Audience

    @property
    def choice(self) -> ModelChoice:
        """The model that was chosen for this session. Empty fields mean the default."""
        return ModelChoice(*(self.options.get(key, "") for key in ("model", "provider", "effort")))


def create(
    tx: Tx, owner: str, audience: Audience, *, conversation: str | None = None, parent: str | None = None
) -> str:
    """Create a session and return its id. With a `conversation`, it becomes that conversation's current session."""
    session = f"{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(6).hex()}"
    now = time.time()
    query = """
        INSERT INTO sessions (id, conversation, owner, parent, created_at, active_at, audience)
        VALUES (?, ?, ?, ?, ?, ?, ?)
    """
    tx.run(query, session, conversation, owner, parent, now, now, audience.key)
    if conversation:
        tx.run("REPLACE INTO conversations VALUES (?, ?)", conversation, session)
    return session


def get(tx: Tx, session: str) -> Session:
    """Load a session, which must exist."""
    row = tx.one("SELECT * FROM sessions WHERE id = ?", session)
    assert row is not None
    return from_row(row)


def from_row(row: Row) -> Session:
    audience = Audience.from_key(row["audience"])
    return Session(**{**row, "options": json.loads(row["options"]), "audience": audience})


def current(tx: Tx, conversation: str) -> str | None:
    """Return the id of the conversation's current session, if it has one."""
    session: str | None = tx.value("SELECT session FROM conversations WHERE key = ?", conversation)
    return session


def set_options(tx: Tx, session: str, **options: object) -> None:
    """Merge these options into the session's. A value of None removes an option."""
    tx.run("UPDATE sessions SET options = json_patch(options, ?) WHERE id = ?", json.dumps(options), session)


def allow_reading(tx: Tx, session: str, person: str, folder: str) -> None:
    """Let one person's runs in a session read a folder in the home, such as the workspace of their card."""
    set_options(tx, session, readable={person: {folder: True}})


def current_options(tx: Tx, conversation: str) -> dict[str, Any]:
    session = current(tx, conversation)
    return get(tx, session).options if session else {}


def is_empty(tx: Tx, session: str) -> bool:
    return not tx.value("SELECT 1 FROM entries WHERE session = ? LIMIT 1", session)


def touch(tx: Tx, session: str) -> None:
    """Record that the session is active now."""
    tx.run("UPDATE sessions SET active_at = ? WHERE id = ?", time.time(), session)


def set_title(tx: Tx, session: str, title: str) -> None:
    tx.run("UPDATE sessions SET title = ? WHERE id = ?", title, session)


def set_title_if_none(tx: Tx, session: str, title: str) -> None:
    tx.run("UPDATE sessions SET title = ? WHERE id = ? AND title IS NULL", title, session)


def with_descendants(tx: Tx, roots: Iterable[str]) -> list[str]:
    """Return these sessions, the sessions that their runs started, and so on down."""
    query = """
        WITH RECURSIVE tree (id) AS (
            SELECT value FROM json_each(?) UNION SELECT sessions.id FROM sessions JOIN tree ON parent = tree.id
        )
        SELECT id FROM tree
    """
    return [session for (session,) in tx.all(query, json.dumps(list(roots)))]


def delete_with_descendants(tx: Tx, roots: Iterable[str]) -> list[str]:
    """Delete these sessions and their descendants, and return the ids of those that existed."""
    query = "DELETE FROM sessions WHERE id IN (SELECT value FROM json_each(?)) RETURNING id"
    return [session for (session,) in tx.all(query, json.dumps(with_descendants(tx, roots)))]


def move(tx: Tx, session: str, conversation: str, audience: Audience) -> None:
    """Make a session the current one of this conversation, and of no other."""
    tx.run("DELETE FROM conversations WHERE session = ?", session)
    tx.run("REPLACE INTO conversations VALUES (?, ?)", conversation, session)
    tx.run("UPDATE sessions SET conversation = ?, audience = ? WHERE id = ?", conversation, audience.key, session)


def set_audience(tx: Tx, session: str, audience: Audience) -> None:
    tx.run("UPDATE sessions SET audience = ?1 WHERE id = ?2 AND audience != ?1", audience.key, session)


def list_conversations(tx: Tx, platform: str) -> list[Conversation]:
    query = "SELECT key FROM conversations WHERE key >= ?1 AND key < ?1 || char(1114111)"
    return [Conversation.from_key(key) for (key,) in tx.all(query, f"{platform}|")]


def delete_conversation(tx: Tx, conversation: str) -> None:
    """Delete a conversation, and those of its sessions that have no title, run or entry."""
    tx.run("DELETE FROM conversations WHERE key = ?", conversation)
    query = """
        DELETE FROM sessions WHERE conversation = ? AND title IS NULL
        AND NOT EXISTS (SELECT 1 FROM runs WHERE session = sessions.id)
        AND NOT EXISTS (SELECT 1 FROM entries WHERE session = sessions.id)
    """
    tx.run(query, conversation)


def parse_title(typed: str) -> str:
    """Return a title on one line, or raise `UserError` if it is too long."""
    title = " ".join(typed.split())
    if len(title) > MAX_TITLE_LENGTH:
        raise UserError("A title can have at most {limit} characters.", limit=MAX_TITLE_LENGTH)
    return title
