"""The inbox event: a message or button press that was authorized and stored."""

from dataclasses import dataclass
from enum import StrEnum

from core.models.model import Payer
from core.platforms.audience import Audience
from core.platforms.incoming import IncomingEvent, IncomingMessage
from core.platforms.types import Address, Caller
from core.services import Services
from core.sessions import room_agent, sessions
from core.settings.profiles import Profile
from core.storage.sqlite import Tx


class InboxState(StrEnum):
    """The values of `inbox.state`."""

    STORED = "stored"
    BEGUN = "begun"  # its command has started, so it is not repeated after a crash
    DONE = "done"


@dataclass(frozen=True)
class InboxEvent:
    """A stored event with its caller and conversation. It is saved as JSON until it is done."""

    id: int  # of its row in the `inbox` table
    event: IncomingEvent
    caller: Caller
    conversation: str  # the key of its `Conversation`
    addressed: bool = True  # false for a part of an album that is stored in case another part mentions the bot

    @property
    def to(self) -> Address:
        return self.event.to

    @property
    def audience(self) -> Audience:
        """Who reads the answer to this event."""
        return Audience.of(self.to, self.caller.id)

    @property
    def is_shared(self) -> bool:
        """Whether other people write in this conversation too."""
        return not (self.to.direct or self.to.person)

    def profile(self, services: Services) -> Profile:
        """Return the profile that answers this event."""
        return room_agent.profile_at(services, self.to)

    def session(self, tx: Tx) -> str:
        """Return the conversation's current session, creating one if needed. `tx` must be a write transaction."""
        session = sessions.current(tx, self.conversation)
        if session and self.to.thread and isinstance(self.event, IncomingMessage):
            # An imported or upgraded session counts its thread as private until the platform says whether it is.
            sessions.set_audience(tx, session, self.audience)
        return session or self.new_session(tx)

    def load_session(self, tx: Tx) -> sessions.Session:
        """Like `session`, but return the whole session in place of its id."""
        return sessions.get(tx, self.session(tx))

    def new_session(self, tx: Tx, title: str = "") -> str:
        """Create a session and make it the conversation's current one. It keeps the display options of the last."""
        display = sessions.current_options(tx, self.conversation).get("display")
        session = sessions.create(tx, self.caller.id, self.audience, conversation=self.conversation)
        if display:
            sessions.set_options(tx, session, display=display)
        if title:
            sessions.set_title(tx, session, title)
        return session

    @property
    def payer(self) -> Payer:
        """Who pays for a model call that this event causes outside any run."""
        return Payer(self.caller.id, source="chat", is_admin=self.caller.is_admin, audience=self.audience)

    def mark_done(self, tx: Tx) -> bool:
        """Mark the event as handled. Returns False if it already was, as when `/stop` has dropped it.

        Call this in the transaction that stores the event's effect, so that a crash cannot repeat the effect. An
        event whose turn is held stays as it is, until the turn is queued.
        """
        query = """
            UPDATE inbox SET state = 'done', body = NULL, hold = NULL
            WHERE id = ? AND state != 'done' AND hold IS NOT 'turn'
        """
        return bool(tx.run(query, self.id).rowcount)
