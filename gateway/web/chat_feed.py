"""Works out what an open chat page has yet to be told, by comparing the tables with what it has been sent."""

import json
import time
from typing import Any

from adapters.web import chats, rendering
from core.base.text import shorten, truncate_line
from core.chat import history
from core.delivery import markdown
from core.platforms.audience import Audience
from core.platforms.message_store import StoredMessage
from core.platforms.styled import StyledText
from core.platforms.types import WEB, Address
from core.runs import rows, silence
from core.sessions import sessions
from core.sessions.sessions import Conversation
from core.storage import records
from core.storage.sqlite import Tx

MESSAGES_AT_FIRST = 100
MAX_MESSAGES = 2000
MAX_SESSIONS = 100
MAX_ENTRIES = 50  # of what was said in a session on another platform
MAX_ENTRY_CHARACTERS = 16_000
SESSION_LIST_SECONDS = 1  # while an answer only grows, the list is read no more often than this

_IN_SESSIONS = "session IN (SELECT value FROM json_each(?1))"

Json = dict[str, Any]


class ChatFeed:
    """Follows one thread of a person's chat, or one of their sessions.

    A session that is current in a thread is shown as that thread. Any other can only be read, until it is resumed.
    """

    def __init__(self, person: str, thread: str, session: str | None, count: int) -> None:
        self.thread: str | None = None if session else thread
        self._person, self._audience = person, Audience.person(person).key
        self._session, self._count = session, count
        self._first_id: int | None = None  # of the oldest message to show
        self._shown_sessions: list[str] = []
        self._versions: dict[str, object] = {}  # of the messages that have been sent, by ref
        self._entries: dict[str, Json] = {}  # by ref
        self._labels: dict[str, str] = {}  # of the sessions that have no title
        self._sent: Json = {}
        self._listed_at = 0.0

    def read_changes(self, tx: Tx) -> Json:
        """Return what has changed since the last call, under `view`, `sessions`, `messages` and `removed`."""
        current, shown = self._find_sessions(tx)
        known = set(self._versions)
        changes = self._read_messages(tx, shown)
        has_earlier = f"SELECT 1 FROM web_messages WHERE {_IN_SESSIONS} AND id < ?2 LIMIT 1"
        state: Json = {
            "view": {
                "thread": self.thread,
                "session": current,
                "busy": bool(current and rows.list_open(tx, current, limit=1)),
                "earlier": self._count < MAX_MESSAGES
                and bool(tx.value(has_earlier, json.dumps(shown), self._first_id)),
            }
        }
        if known != self._versions.keys() or time.monotonic() - self._listed_at >= SESSION_LIST_SECONDS:
            state["sessions"], self._listed_at = self._list_sessions(tx), time.monotonic()
        changes |= {name: value for name, value in state.items() if self._sent.get(name) != value}
        self._sent |= state
        return changes

    def _find_sessions(self, tx: Tx) -> tuple[str | None, list[str]]:
        """Return the session that is open, and all those whose messages are shown."""
        if self.thread is None:
            query = "SELECT conversation FROM sessions WHERE id = ? AND audience = ? AND conversation IS NOT NULL"
            if not (key := tx.value(query, self._session, self._audience)):
                return None, []
            if Conversation.from_key(key).platform != WEB or sessions.current(tx, key) != self._session:
                return self._session, [str(self._session)]
            self.thread = Conversation.from_key(key).thread
        key = Conversation(WEB, chats.address_of(self._person).chat, self.thread).key
        query = "SELECT id FROM sessions WHERE conversation = ? AND audience = ? ORDER BY id"
        return sessions.current(tx, key), [session for (session,) in tx.all(query, key, self._audience)]

    def _read_messages(self, tx: Tx, shown: list[str]) -> Json:
        shown_json = json.dumps(shown)
        if self._first_id is None or shown != self._shown_sessions:
            query = f"SELECT id FROM web_messages WHERE {_IN_SESSIONS} ORDER BY id DESC LIMIT 1 OFFSET ?2"
            self._first_id = tx.value(query, shown_json, self._count - 1) or 0
            self._shown_sessions, self._entries = shown, _read_entries(tx, shown_json)
        query = f"SELECT ref, version, session FROM web_messages WHERE {_IN_SESSIONS} AND id >= ?2 ORDER BY id"
        stored = {ref: (version, session) for ref, version, session in tx.all(query, shown_json, self._first_id)}
        versions: dict[str, object] = {**dict.fromkeys(self._entries, 0), **stored}
        changed = [ref for ref, version in versions.items() if self._versions.get(ref) != version]
        changes = {
            "messages": [self._entries.get(ref) or _read_message(tx, ref) for ref in changed],
            "removed": [ref for ref in self._versions if ref not in versions],
        }
        self._versions = versions
        return {name: value for name, value in changes.items() if value}

    def _list_sessions(self, tx: Tx) -> list[Json]:
        """Return the person's private sessions on every platform, the latest first."""
        query = """
            SELECT * FROM (
                SELECT id, title, conversation, active_at,
                    (SELECT at FROM web_messages WHERE session = s.id ORDER BY id DESC LIMIT 1) AS shown_at
                FROM sessions s WHERE owner = ? AND audience = ? AND conversation IS NOT NULL
            ) s WHERE shown_at IS NOT NULL OR EXISTS (SELECT 1 FROM entries WHERE session = s.id)
            ORDER BY max(active_at, coalesce(shown_at, 0)) DESC LIMIT ?
        """
        return [
            {
                "id": session,
                "title": title or self._label(tx, session),
                "platform": Conversation.from_key(key).platform,
                "at": max(active_at, shown_at or 0),
                "shown_at": shown_at,
            }
            for session, title, key, active_at, shown_at in tx.all(query, self._person, self._audience, MAX_SESSIONS)
        ]

    def _label(self, tx: Tx, session: str) -> str:
        if session in self._labels:
            return self._labels[session]
        if text := history.first_message_text(tx, session):
            return self._labels.setdefault(session, truncate_line(text))
        query = """
            SELECT coalesce(nullif(json_extract(body, '$.body.text'), ''), json_extract(body, '$.files[0].name'))
            FROM web_messages WHERE session = ? ORDER BY id LIMIT 1
        """
        return truncate_line(tx.value(query, session) or "") or session


def _read_message(tx: Tx, ref: str) -> Json:
    ((session, body),) = tx.all("SELECT session, body FROM web_messages WHERE ref = ?", ref)
    return rendering.render(records.load(StoredMessage, body)) | {"session": session}


def _read_entries(tx: Tx, sessions_json: str) -> dict[str, Json]:
    """Return the last things that were said in these sessions on other platforms, as messages, from the transcript."""
    query = f"""
        SELECT e.id, session, kind, json_extract(body, '$.text') AS text, at FROM entries e
        WHERE {_IN_SESSIONS} AND kind IN ('user', 'assistant') AND NOT copied
        AND iif(
            run IS NULL,
            NOT EXISTS (SELECT 1 FROM web_messages m WHERE m.session = e.session AND m.at <= e.at),
            (SELECT json_extract(work, '$.origin.platform') FROM runs WHERE id = run) IS NOT ?2
        )
        AND text != '' ORDER BY e.id DESC LIMIT ?3
    """
    entries = {}
    for number, session, kind, whole, at in tx.all(query, sessions_json, WEB, MAX_ENTRIES):
        text = shorten(whole, MAX_ENTRY_CHARACTERS, whole=None)
        if kind == "user" or not silence.is_silent(text):
            body = StyledText(text) if kind == "user" else markdown.parse(text)
            message = rendering.render(StoredMessage(f"entry{number}", Address(WEB, ""), at, body))
            entries[message["ref"]] = message | {"session": session, "from": "person" if kind == "user" else "bot"}
    return entries
