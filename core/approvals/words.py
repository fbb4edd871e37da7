"""A word is a string in which two marks stand for what only running the command would tell."""

import re
from functools import cache

UNKNOWN = "\x01"  # any text
NAME = "\x02"  # any name that stays in its folder, such as a date or a line of `ls`

_MANY = re.compile(f"[*?[{UNKNOWN}{NAME}]")


def is_literal(word: str) -> bool:
    return UNKNOWN not in word and NAME not in word


def may_be_many(word: str) -> bool:
    return bool(_MANY.search(word))


def shown(word: str) -> str:
    return word.replace(UNKNOWN, "…").replace(NAME, "*")


@cache
def set_of(text: str) -> frozenset[str]:
    return frozenset(text.split())
