"""Splits a command typed in a chat into words, as a shell would, but forgiving what phones do to it."""

import re
import unicodedata

from core.refusal import Misuse

_DOUBLE = '"“”„＂'
_SINGLE = "'‘’‚＇"
_WORD = re.compile(r"\S+")
_FLAG = re.compile(r"(?:[—–]|[-－‐‑−—–]{2})([a-zａ-ｚ][\w－-]*)(?:[=＝]|(?=\s|$))", re.IGNORECASE)
_PIECE = re.compile(
    rf"""
      [{_DOUBLE}] (?P<double> (?:\\.|[^{_DOUBLE}\\])*+ ) [{_DOUBLE}]
    | (?<![^\s=:：＝]) (?:  # elsewhere in a word, a single quote is an apostrophe
          [{_SINGLE}] (?P<single> (?:[^{_SINGLE}]|[{_SINGLE}](?=\w))*+ ) [{_SINGLE}]
        | [「『«] (?P<bracket> [^「『«」』»]*+ ) [」』»] (?!\S)
      )
    | (?P<bare> \w+ | \S )
    """,
    re.VERBOSE | re.DOTALL,
)


def split(line: str) -> list[str]:
    words, at = [], 0
    while start := _WORD.search(line, at):
        pieces, at = [], start.start()
        if flag := _FLAG.match(line, at):
            pieces.append(unicodedata.normalize("NFKC", f"--{line[flag.start(1) : flag.end()]}"))
            at = flag.end()
        while piece := _PIECE.match(line, at):
            if piece["bare"] and piece["bare"] in _DOUBLE and not pieces:
                raise Misuse("The quote before {text} is never closed.", text=line[at + 1 : at + 21] or "the end")
            text = piece[piece.lastgroup or 0]
            pieces.append(re.sub(r'\\(["\\])', r"\1", text) if piece["double"] else text)
            at = piece.end()
        words.append("".join(pieces))
    return words


def name_of(word: str) -> str:
    """A command's name in its one spelling. Telegram's menus allow only `_`."""
    return unicodedata.normalize("NFKC", word).lower().replace("_", "-")
