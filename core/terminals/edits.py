"""Replacing a passage of a file that a model quoted from memory."""

from array import array
from bisect import bisect_right
from itertools import accumulate

from core.base.errors import UserError


def replace_text(text: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
    """The new text and the number of replacements. Line endings, and spaces before them, need not match."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old or old == new:
        raise UserError("old_string must not be empty or the same as new_string.")
    if text.count("\r\n") * 2 > text.count("\n"):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    pieces = text.split(old)
    if len(pieces) == 1 and old.strip():
        pieces = _split_loosely(text, old)
    count = len(pieces) - 1
    if count == 0:
        raise UserError(
            "old_string is not in the file. Read the file again and quote it exactly, with its indentation."
        )
    if count > 1 and not everywhere:
        raise UserError(
            "old_string is there {count} times. Quote more of its surroundings, or set replace_all.", count=count
        )
    return new.join(pieces), count


def _split_loosely(text: str, old: str) -> list[str]:
    """Searches a copy with no blanks at the ends of its lines. A pattern that allowed for them would be quadratic."""
    lines, wanted = text.split("\n"), "\n".join(_strip_line_ends(old.split("\n")))
    trimmed = _strip_line_ends(lines)
    starts, trimmed_starts = (
        array("q", accumulate((len(line) + 1 for line in each), initial=0)) for each in (lines, trimmed)
    )

    def in_text(at: int) -> int:
        line = bisect_right(trimmed_starts, at) - 1
        return starts[line] + at - trimmed_starts[line]

    pieces, at = [], 0
    for piece in "\n".join(trimmed).split(wanted):
        pieces.append(text[in_text(at) : in_text(at + len(piece))])
        at += len(piece) + len(wanted)
    return pieces


def _strip_line_ends(lines: list[str]) -> list[str]:
    """The last is left whole, as it does not end a line."""
    return [*(line.rstrip(" \t\r") for line in lines[:-1]), lines[-1]]
