"""What the terminal says about the session: on arriving, under the prompt, and on leaving."""

from dataclasses import dataclass

from core.base.text import Phrase, Text, bold, code, join_text
from core.models import ledger
from core.models.factory import ModelFactory
from core.models.messages import Assistant, User
from core.models.model import ModelError
from core.sessions import sessions, transcript
from core.storage.sqlite import Tx
from gateway.console.conversation import TerminalChat

MAX_RECAP_EXCHANGES = 10  # exchanges shown of a resumed session


@dataclass(frozen=True)
class Recap:
    heading: Text
    messages: list[User | Assistant]


def status_line(chat: TerminalChat, tx: Tx) -> Text:
    profile, session = chat.services.profile, sessions.get(tx, chat.session)
    spent = ledger.total_spending(tx, session=session.id)
    try:
        model: Text = chat.services.get(ModelFactory).choose(profile, session.choice).choice.model
    except ModelError:
        model = Phrase("no model")
    facts = (
        session.options.get("yolo") and Phrase("approvals off"),
        model,
        spent.calls and Phrase("{count} tokens", count=f"{spent.tokens:,}"),
        spent.calls and profile.settings.display.show_cost and (spent.cost or Phrase("price unknown")),
        session.title,
    )
    return join_text(" · ", (fact for fact in facts if fact))


def recap(chat: TerminalChat, tx: Tx) -> Recap | None:
    """None for a session in which nothing has been said."""
    entries = transcript.load(tx, chat.session)
    said = [each for each in entries if isinstance(each, User | Assistant) and each.text.strip()]
    if not (asked := [at for at, each in enumerate(said) if isinstance(each, User)]):
        return None
    name = sessions.get(tx, chat.session).title or chat.session
    heading = Phrase("Resumed {title}. Messages so far: {count}.", title=bold(name), count=len(said))
    is_full = chat.services.profile.settings.display.resume_display == "full"
    return Recap(heading, said[asked[-MAX_RECAP_EXCHANGES:][0] :] if is_full else [])


def resume_hint(chat: TerminalChat, tx: Tx) -> Text:
    if sessions.is_empty(tx, chat.session):
        return ""
    return Phrase("To come back: {command}", command=code(f"talaria{_profile_flag(chat)} chat --resume {chat.session}"))


def _profile_flag(chat: TerminalChat) -> str:
    home = chat.services.home
    return "" if home.path == home.root else f" -p {home.profile}"
