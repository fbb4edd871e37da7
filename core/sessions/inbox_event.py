"""An event that has been admitted and stored, and is now being dealt with."""

from dataclasses import dataclass
from enum import StrEnum

from core.platforms.types import Address, Caller, IncomingEvent
from core.sessions import sessions
from core.storage.sqlite import Tx


class InboxState(StrEnum):
    STORED = "stored"
    BEGUN = "begun"  # its command has started, so it is not repeated after a crash
    DONE = "done"


@dataclass(frozen=True)
class InboxEvent:
    id: int  # its row in the inbox
    event: IncomingEvent
    caller: Caller
    conversation: str  # shared by everyone who shares a session
    addressed: bool = True  # false for a part of an album, kept in case another part names the bot

    @property
    def to(self) -> Address:
        return self.event.to

    @property
    def is_shared(self) -> bool:
        """Whether other people speak in this conversation too."""
        return not (self.to.direct or self.to.person)

    def session(self, tx: Tx) -> str:
        """The conversation's current session, made if there is none. Needs a transaction that writes."""
        return sessions.current(tx, self.conversation) or self.new_session(tx)

    def new_session(self, tx: Tx, title: str = "") -> str:
        """How the conversation is displayed carries over."""
        display = sessions.current_options(tx, self.conversation).get("display")
        session = sessions.create(tx, self.caller.id, direct=self.to.direct, conversation=self.conversation)
        if display:
            sessions.set_options(tx, session, display=display)
        if title:
            sessions.set_title(tx, session, title)
        return session

    def mark_done(self, tx: Tx) -> bool:
        """Call this in the transaction that stores the event's effect, so that a crash cannot repeat it.

        False if it was settled already, as it is when `/stop` has overtaken it.
        """
        query = "UPDATE inbox SET state = 'done', body = NULL WHERE id = ? AND state != 'done'"
        return bool(tx.run(query, self.id).rowcount)
