"""What the terminal says about the session: on arriving, under the prompt, and on leaving."""

from dataclasses import dataclass

from adapters.console.chat import Chat
from core.agent import transcript
from core.chat import sessions
from core.models import ledger
from core.models.messages import Assistant, User
from core.models.model import ModelError
from core.models.models import Models
from core.storage.sqlite import Tx
from core.text import Phrase, Text, bold, code, joined

RECALLED = 10  # exchanges shown of a resumed session


@dataclass(frozen=True)
class Recap:
    heading: Text
    messages: list[User | Assistant]


def status(chat: Chat, tx: Tx) -> Text:
    profile, session = chat.services.profile, sessions.get(tx, chat.session)
    spent = ledger.spent(tx, session=session.id)
    try:
        model: Text = chat.services.get(Models).choose(profile, session.choice).choice.model
    except ModelError:
        model = Phrase("no model")
    facts = (
        session.options.get("yolo") and Phrase("approvals off"),
        model,
        spent.calls and Phrase("{count} tokens", count=f"{spent.tokens:,}"),
        spent.calls and profile.settings.display.show_cost and (spent.cost or Phrase("price unknown")),
        session.title,
    )
    return joined(" · ", (fact for fact in facts if fact))


def recap(chat: Chat, tx: Tx) -> Recap | None:
    """None for a session in which nothing has been said."""
    entries = transcript.load(tx, chat.session)
    said = [each for each in entries if isinstance(each, User | Assistant) and each.text.strip()]
    if not (asked := [at for at, each in enumerate(said) if isinstance(each, User)]):
        return None
    name = sessions.get(tx, chat.session).title or chat.session
    heading = Phrase("Resumed {title}. Messages so far: {count}.", title=bold(name), count=len(said))
    is_full = chat.services.profile.settings.display.resume_display == "full"
    return Recap(heading, said[asked[-RECALLED:][0] :] if is_full else [])


def farewell(chat: Chat, tx: Tx) -> Text:
    if sessions.is_empty(tx, chat.session):
        return ""
    return Phrase("To come back: {command}", command=code(f"talaria{_profile(chat)} chat --resume {chat.session}"))


def _profile(chat: Chat) -> str:
    home = chat.services.home
    return "" if home.path == home.root else f" -p {home.profile}"
