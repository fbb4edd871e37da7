"""Replacing a passage of a file that a model quoted from memory."""

import re

from core.refusal import Refusal


def replaced(text: str, old: str, new: str, *, everywhere: bool) -> tuple[str, int]:
    """The new text and the number of replacements. Line endings, and spaces before them, need not match."""
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old or old == new:
        raise Refusal("old_string must not be empty or the same as new_string.")
    if text.count("\r\n") * 2 > text.count("\n"):
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    pieces = text.split(old)
    if len(pieces) == 1 and old.strip():
        *whole, last = old.split("\n")
        pieces = re.split(
            "".join(re.escape(line.rstrip(" \t\r")) + r"[ \t]*+\r?\n" for line in whole) + re.escape(last), text
        )
    count = len(pieces) - 1
    if count == 0:
        raise Refusal("old_string is not in the file. Read the file again and quote it exactly, with its indentation.")
    if count > 1 and not everywhere:
        raise Refusal(
            "old_string is there {count} times. Quote more of its surroundings, or set replace_all.", count=count
        )
    return new.join(pieces), count
