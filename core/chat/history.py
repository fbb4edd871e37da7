"""Going back: to an earlier session, or to an earlier point in this one."""

import unicodedata
from dataclasses import dataclass

from core.base.errors import UserError
from core.models.messages import User
from core.runs import rows
from core.sessions import sessions, transcript
from core.sessions.inbox_event import InboxEvent
from core.sessions.sessions import Conversation, Session
from core.storage import records
from core.storage.sqlite import Tx

# An entry with only a preface is a note of the gateway's own.
_IS_USER_MESSAGE = """
    session = ? AND active = 1 AND kind = 'user'
    AND (json_extract(body, '$.text') != '' OR json_extract(body, '$.images') IS NOT NULL)
"""


@dataclass(frozen=True)
class Exchange:
    """A person's message, and all that follows it."""

    entry: int
    run: int | None
    prompt: User


def last_exchanges(tx: Tx, session: str, count: int) -> list[Exchange]:
    """Newest first."""
    found = tx.all(
        f"SELECT id, run, body FROM entries WHERE {_IS_USER_MESSAGE} ORDER BY id DESC LIMIT ?", session, count
    )
    return [Exchange(entry, run, records.load(User, body)) for entry, run, body in found]


def first_message_text(tx: Tx, session: str) -> str:
    return (
        tx.value(
            f"SELECT json_extract(body, '$.text') FROM entries WHERE {_IS_USER_MESSAGE} ORDER BY id LIMIT 1", session
        )
        or ""
    )


def rewind(tx: Tx, session: str, to_before: Exchange) -> None:
    transcript.deactivate_from(tx, session, to_before.entry)


def require_idle_session(tx: Tx, inbox_event: InboxEvent) -> str:
    """The current one. Its history must not change under a run."""
    _check_idle(tx, session := inbox_event.session(tx))
    return session


def branch(tx: Tx, inbox_event: InboxEvent, title: str) -> str:
    """Approvals that were given for the original do not pass to the copy."""
    original = sessions.get(tx, require_idle_session(tx, inbox_event))
    copy = inbox_event.new_session(tx, title)
    sessions.set_options(tx, copy, **original.options | {"yolo": None})
    transcript.copy_context(tx, original.id, to=copy)
    return copy


def list_resumable(tx: Tx, inbox_event: InboxEvent) -> list[Session]:
    """Newest first: this conversation's sessions, and those of the caller's own that no new reader would see here."""
    query = """
        SELECT * FROM sessions s WHERE (conversation = ? OR (owner = ? AND conversation IS NOT NULL))
        AND (title IS NOT NULL OR EXISTS (SELECT 1 FROM entries WHERE session = s.id)) ORDER BY active_at DESC
    """
    found = map(sessions.from_row, tx.all(query, inbox_event.conversation, inbox_event.caller.id))
    return [each for each in found if each.conversation == inbox_event.conversation or _may_move(each, inbox_event)]


def find(known: list[Session], name: str) -> Session:
    """By id, title or place in the list. Someone else's session gets the same answer as one that does not exist."""
    wanted = _normalize_name(name)
    named = (each for each in known if wanted in (each.id, _normalize_name(each.title or "")))
    numbered = (each for number, each in enumerate(known, 1) if wanted == str(number))
    if session := next(named, None) or next(numbered, None):
        return session
    raise UserError("No session of yours matches that. {command} lists your sessions.", command="/sessions")


def resume(tx: Tx, inbox_event: InboxEvent, session: Session) -> None:
    """It leaves the conversation that it was in, so that what is said here never shows there."""
    if require_idle_session(tx, inbox_event) != session.id:
        _check_idle(tx, session.id)
    if session.conversation != inbox_event.conversation and rows.list_open_in_tree(tx, session.id):
        raise UserError(
            "That session's subagents are still running, and will report in its own chat. Wait for them to finish."
        )
    sessions.touch(tx, session.id)
    sessions.move(tx, session.id, inbox_event.conversation, direct=inbox_event.to.direct)


def _may_move(session: Session, inbox_event: InboxEvent) -> bool:
    """A thread may have fewer readers than its channel, so a group's session moves only into a private chat."""
    assert session.conversation is not None
    return inbox_event.to.direct and (session.direct or bool(Conversation.from_key(session.conversation).person))


def _check_idle(tx: Tx, session: str) -> None:
    if rows.list_open(tx, session):
        raise UserError("A turn is running. Wait for it, or stop it with {command}.", command="/stop")


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).replace("’", "'").casefold().split())
