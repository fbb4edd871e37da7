"""Keeps a plain `@username` from notifying anyone.

Telegram finds mentions in any text by itself, and has no option to stop that. It does not look inside code.
"""

import re

from core.base.text import Style
from core.platforms.styled import Mark, StyledText

_MENTION = re.compile(r"(?<![A-Za-z0-9_])@[A-Za-z0-9_]{2,32}")
_OPAQUE_STYLES = (Style.CODE, Style.BLOCK, Style.LINK, Style.MENTION)


def as_code(body: StyledText) -> StyledText:
    """Style each `@username` as code, which leaves the text itself as it is."""
    if "@" not in body.text:
        return body
    added, start = [], 0
    for piece, marks in body.segments():
        # A name that changes style part of the way is marked only up to there, so that the marks still nest.
        end = start + len(piece)
        if marks.keys().isdisjoint(_OPAQUE_STYLES):
            for at in re.finditer("@", piece):
                if mention := _MENTION.match(body.text, start + at.start()):
                    added.append(Mark(mention.start(), min(mention.end(), end), Style.CODE))
        start = end
    return StyledText(body.text, tuple(sorted((*body.marks, *added), key=lambda mark: (mark.start, -mark.end))))
