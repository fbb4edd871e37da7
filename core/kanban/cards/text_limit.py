"""How much of a card's body, and of each comment, a worker's briefing holds."""

from core.base.text import Phrase, Text

MAX_TEXT_LENGTH = 8192


def comment_warnings(comment: str) -> tuple[Text, ...]:
    """Return what to tell the author of a comment that is too long for a briefing."""
    if len(comment.strip()) <= MAX_TEXT_LENGTH:
        return ()
    warning = Phrase(
        "That comment is over {limit} characters, so a worker gets its start and end, and must look up the rest.",
        limit=f"{MAX_TEXT_LENGTH:,}",
    )
    return (warning,)
