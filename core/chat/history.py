"""Resumes and branches sessions, and rewinds a session to an earlier message."""

import unicodedata
from dataclasses import dataclass, replace

from core.base.errors import UserError
from core.models.messages import User
from core.runs import rows
from core.sessions import sessions, transcript
from core.sessions.inbox_event import InboxEvent
from core.sessions.sessions import Conversation, Session
from core.storage import records
from core.storage.sqlite import Tx

# A user entry with neither text nor images is a note that the gateway added, not a person's message.
_IS_USER_MESSAGE = """
    session = ? AND active = 1 AND kind = 'user'
    AND (json_extract(body, '$.text') != '' OR json_extract(body, '$.images') IS NOT NULL)
"""


@dataclass(frozen=True)
class Exchange:
    """A person's message, which stands for itself and every entry after it."""

    entry: int  # the id of the message's entry
    run: int | None
    prompt: User


def last_exchanges(tx: Tx, session: str, count: int) -> list[Exchange]:
    """Return the session's last exchanges, newest first."""
    query = f"SELECT id, run, body FROM entries WHERE {_IS_USER_MESSAGE} ORDER BY id DESC LIMIT ?"
    found = tx.all(query, session, count)
    return [Exchange(entry, run, records.load(User, body)) for entry, run, body in found]


def first_message_text(tx: Tx, session: str) -> str:
    query = f"SELECT json_extract(body, '$.text') FROM entries WHERE {_IS_USER_MESSAGE} ORDER BY id LIMIT 1"
    return tx.value(query, session) or ""


def rewind(tx: Tx, session: str, to_before: Exchange) -> None:
    """Remove an exchange, and everything after it, from the model's context."""
    transcript.deactivate_from(tx, session, to_before.entry)


def require_idle_session(tx: Tx, inbox_event: InboxEvent) -> str:
    """Return the current session, or raise if it has an open run. A transcript must not change during a run."""
    session = inbox_event.session(tx)
    _check_idle(tx, session)
    return session


def branch(tx: Tx, inbox_event: InboxEvent, title: str) -> str:
    """Copy the current session's context and options into a new current session, and return its id.

    Grants and `/yolo` are not copied.
    """
    original = sessions.get(tx, require_idle_session(tx, inbox_event))
    copy = inbox_event.new_session(tx, title)
    sessions.set_options(tx, copy, **original.options | {"yolo": None})
    transcript.copy_context(tx, original.id, to=copy)
    return copy


def list_resumable(tx: Tx, inbox_event: InboxEvent) -> list[Session]:
    """Return the sessions that can be resumed here, newest first.

    These are this conversation's sessions, and those of the caller's own that can move here without gaining a reader. A
    session with neither a title nor an entry is left out.
    """
    query = """
        SELECT * FROM sessions s WHERE (conversation = ? OR (owner = ? AND conversation IS NOT NULL))
        AND (title IS NOT NULL OR EXISTS (SELECT 1 FROM entries WHERE session = s.id)) ORDER BY active_at DESC
    """
    found = map(sessions.from_row, tx.all(query, inbox_event.conversation, inbox_event.caller.id))
    return [
        session
        for session in found
        if session.conversation == inbox_event.conversation or _may_move(session, inbox_event)
    ]


def count_private(tx: Tx, inbox_event: InboxEvent) -> int:
    """Return how many sessions the caller could resume in private and cannot resume here."""
    here = {session.id for session in list_resumable(tx, inbox_event)}
    event = replace(inbox_event.event, to=replace(inbox_event.to, direct=True))
    return sum(
        session.id not in here for session in list_resumable(tx, replace(inbox_event, event=event, conversation=""))
    )


def find(known: list[Session], name: str) -> Session:
    """Find a session by its id, its title or its number in the list.

    Someone else's session gives the same error as one that does not exist.
    """
    wanted = _normalize_name(name)
    by_name = (session for session in known if wanted in (session.id, _normalize_name(session.title or "")))
    by_number = (session for number, session in enumerate(known, 1) if wanted == str(number))
    if match := next(by_name, None) or next(by_number, None):
        return match
    raise UserError("No session of yours matches that. {command} lists your sessions.", command="/sessions")


def resume(tx: Tx, inbox_event: InboxEvent, session: Session) -> None:
    """Make a session this conversation's current one.

    The session leaves its previous conversation, so that what is said here is never shown there.
    """
    if require_idle_session(tx, inbox_event) != session.id:
        _check_idle(tx, session.id)
    if session.conversation != inbox_event.conversation and rows.list_open_in_tree(tx, session.id):
        raise UserError(
            "That session's subagents are still running, and will report in its own chat. Wait for them to finish."
        )
    sessions.touch(tx, session.id)
    sessions.move(tx, session.id, inbox_event.conversation, inbox_event.audience)


def _may_move(session: Session, inbox_event: InboxEvent) -> bool:
    """Return whether one of the caller's sessions from another conversation may be resumed here.

    It moves only into a private chat, and only if nobody else wrote in it.
    """
    assert session.conversation is not None
    if session.audience.is_person:
        return inbox_event.audience.can_read(session.audience)
    return inbox_event.audience.is_person and Conversation.from_key(session.conversation).is_personal


def _check_idle(tx: Tx, session: str) -> None:
    if rows.count_open(tx, session):
        raise UserError("A turn is running. Wait for it, or stop it with {command}.", command="/stop")


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("’", "'").casefold().split())
