"""Shell words with placeholders for the parts that are known only when the command runs."""

import re
from functools import cache

UNKNOWN = "\x01"  # any text
ANY_NAME = "\x02"  # any name that stays in its folder, such as a date or a line of `ls`

_WILDCARD = re.compile(f"[*?[{UNKNOWN}{ANY_NAME}]")


def is_literal(word: str) -> bool:
    return UNKNOWN not in word and ANY_NAME not in word


def may_match_many(word: str) -> bool:
    """Whether the word contains a glob or a placeholder, and so may stand for several files."""
    return bool(_WILDCARD.search(word))


def for_display(word: str) -> str:
    return word.replace(UNKNOWN, "…").replace(ANY_NAME, "*")


@cache
def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())
