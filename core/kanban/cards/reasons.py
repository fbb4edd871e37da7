"""The board's own reasons for a card's state. They are stored in English, because all readers share the row."""

from enum import Enum

from core.base.text import Phrase, Text, plain_text


class EndReason(Enum):
    """A reason that the board gives, as opposed to one that a person or a worker wrote."""

    BOARD_ARCHIVED = Phrase("The board was archived.")
    CARD_ARCHIVED = Phrase("The card was archived.")
    STOPPED = Phrase("Its worker was stopped.")
    DIED = Phrase("The worker's process died.")
    NEVER_STARTED = Phrase("Its worker was never started.")
    EXPIRED = Phrase("Its claim expired.")
    STALE = Phrase("It showed no sign of life for an hour.")
    OUT_OF_STEPS = Phrase("The worker used all its steps.")
    SILENT_EXIT = Phrase("The worker ended without completing or blocking the card.")
    DEMOTED = Phrase("Its owner is no longer an admin.")
    NOT_ADMITTED = Phrase("Its owner is no longer admitted.")
    NOT_PASSED = Phrase("The verifier did not pass the work.")

    @property
    def stored(self) -> str:
        return plain_text(self.value)


AWAITING_APPROVAL = Phrase("Waiting for an approval")  # the reason of a running card whose worker has an open request

_BY_STORED = {plain_text(phrase): phrase for phrase in (AWAITING_APPROVAL, *(reason.value for reason in EndReason))}


def localize_reason(stored: str) -> Text:
    """Return a stored reason as translatable text if it is one of the board's own, or else unchanged."""
    return _BY_STORED.get(stored, stored)
