"""Describes the session for the terminal chat: the recap on resuming, the status line, and the hint on exit."""

from dataclasses import dataclass

from core.base.text import Phrase, Text, bold, code, join_text
from core.models import ledger
from core.models.errors import ModelError
from core.models.factory import ModelFactory
from core.models.messages import Assistant, User
from core.sessions import sessions, transcript
from core.storage.sqlite import Tx
from gateway.console.conversation import TerminalChat

MAX_RECAP_EXCHANGES = 10


@dataclass(frozen=True)
class Recap:
    """The latest messages of a resumed session, and a line that sums it up."""

    heading: Text
    messages: list[User | Assistant]


def status_line(chat: TerminalChat, tx: Tx) -> Text:
    """Return the line under the prompt: the model, its usage and the session's title."""
    profile, session = chat.services.profile, sessions.get(tx, chat.session)
    spent = ledger.total_spending(tx, session=session.id)
    try:
        model: Text = chat.services.get(ModelFactory).choose(profile, session.choice).choice.model
    except ModelError:
        model = Phrase("no model")
    parts = [Phrase("approvals off"), model] if session.options.get("yolo") else [model]
    if spent.calls:
        parts.append(Phrase("{count} tokens", count=f"{spent.tokens:,}"))
        if profile.settings.display.show_cost:
            parts.append(spent.cost or Phrase("price unknown"))
    if session.title:
        parts.append(session.title)
    return join_text(" · ", filter(None, parts))


def recap(chat: TerminalChat, tx: Tx) -> Recap | None:
    """Return the recap of the chat's session, or None if the session has no messages."""
    entries = transcript.load(tx, chat.session)
    messages = [entry for entry in entries if isinstance(entry, User | Assistant) and entry.text.strip()]
    user_indexes = [index for index, entry in enumerate(messages) if isinstance(entry, User)]
    if not user_indexes:
        return None
    name = sessions.get(tx, chat.session).title or chat.session
    heading = Phrase("Resumed {title}. Messages so far: {count}.", title=bold(name), count=len(messages))
    is_full = chat.services.profile.settings.display.resume_display == "full"
    start = user_indexes[-MAX_RECAP_EXCHANGES:][0]
    return Recap(heading, messages[start:] if is_full else [])


def resume_hint(chat: TerminalChat, tx: Tx) -> Text:
    if sessions.is_empty(tx, chat.session):
        return ""
    return Phrase("To come back: {command}", command=code(f"talaria{_profile_flag(chat)} chat --resume {chat.session}"))


def _profile_flag(chat: TerminalChat) -> str:
    home = chat.services.home
    return "" if home.path == home.root else f" -p {home.profile}"
