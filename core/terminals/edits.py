"""Replaces a passage in a file's text, allowing for small differences in how a model quoted it."""

from array import array
from bisect import bisect_right
from itertools import accumulate

from core.base.errors import UserError

MAX_LOOSE_LINES = 50_000  # a longer file must be quoted exactly, because the loose search would slow other chats


def replace_text(text: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
    """Return the new text and the number of replacements. Line endings and trailing spaces need not match."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old or old == new:
        raise UserError("old_string must not be empty or the same as new_string.")
    if "\r" in text and text.count("\r\n") * 2 > text.count("\n"):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    elif "\r" in text and "\n" not in text:
        old, new = old.replace("\n", "\r"), new.replace("\n", "\r")
    count, pieces = text.count(old), None
    if count == 0 and old.strip() and text.count("\n") <= MAX_LOOSE_LINES:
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
    return new.join(pieces) if pieces else text.replace(old, new, count), count


def _split_loosely(text: str, old: str) -> list[str]:
    """Split `text` at `old`, ignoring whitespace at the ends of lines.

    It searches a copy without that whitespace, because a regular expression that allowed for it would take quadratic
    time.
    """
    lines, wanted = text.split("\n"), "\n".join(_strip_line_ends(old.split("\n")))
    trimmed = _strip_line_ends(lines)
    starts, trimmed_starts = (
        array("q", accumulate((len(line) + 1 for line in version), initial=0)) for version in (lines, trimmed)
    )

    def original_offset(offset: int) -> int:
        line = bisect_right(trimmed_starts, offset) - 1
        return starts[line] + offset - trimmed_starts[line]

    pieces, offset = [], 0
    for piece in "\n".join(trimmed).split(wanted):
        pieces.append(text[original_offset(offset) : original_offset(offset + len(piece))])
        offset += len(piece) + len(wanted)
    return pieces


def _strip_line_ends(lines: list[str]) -> list[str]:
    """Strip trailing whitespace from every line but the last, which has no line ending."""
    return [*(line.rstrip(" \t\r") for line in lines[:-1]), lines[-1]]
