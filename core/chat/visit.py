"""An event that has been admitted and stored, and is now being dealt with."""

from dataclasses import dataclass

from core.chat import sessions
from core.chat.vocabulary import Address, Caller, Incoming
from core.storage.sqlite import Tx


@dataclass(frozen=True)
class Visit:
    id: int  # its row in the inbox
    event: Incoming
    caller: Caller
    conversation: str  # shared by everyone who shares a session

    @property
    def to(self) -> Address:
        return self.event.to

    def session(self, tx: Tx) -> str:
        """The conversation's current session, made if there is none. Needs a transaction that writes."""
        return sessions.current(tx, self.conversation) or self.new_session(tx)

    def new_session(self, tx: Tx) -> str:
        return sessions.create(tx, self.caller.id, direct=self.to.direct, conversation=self.conversation)

    def settle(self, tx: Tx) -> None:
        """Call this in the transaction that stores the event's effect, so that a crash cannot repeat it."""
        tx.run("UPDATE inbox SET state = 'done', body = NULL WHERE id = ?", self.id)
