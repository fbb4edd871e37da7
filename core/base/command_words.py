"""Splits a command typed in a chat into words, as a shell would.

It also accepts the curly quotes, long dashes and full-width characters that phone keyboards substitute.
"""

import re
import unicodedata
from collections.abc import Sequence

from core.base.errors import UsageError

_DOUBLE = '"“”„＂'
_SINGLE = "'‘’‚＇"
_WORD = re.compile(r"\S")
_FLAG = re.compile(r"(?:[—–]|[-－‐‑−—–]{2})([a-zａ-ｚ][\w－-]*)(?:[=＝]|(?=\s|$))", re.IGNORECASE)
_STARTS_A_VALUE = r"(?<![^\s=:：＝])"  # elsewhere in a word, a single quote is an apostrophe
_IN_DOUBLE = re.compile(rf"[{_DOUBLE}]((?>\\.|[^{_DOUBLE}\\])*+)([{_DOUBLE}])?", re.DOTALL)
_IN_SINGLE = re.compile(rf"{_STARTS_A_VALUE}[{_SINGLE}]((?>[^{_SINGLE}]|[{_SINGLE}](?=\w))*+)([{_SINGLE}])?")
_IN_BRACKETS = re.compile(rf"{_STARTS_A_VALUE}[「『«]([^「『«」』»]*+)([」』»])(?!\S)")
_QUOTES = (_IN_DOUBLE, _IN_SINGLE, _IN_BRACKETS)
_BARE = re.compile(r"\w+|\S")


class Word(str):
    """One word of a command line, which remembers how it was typed."""

    typed: str  # with its quotes, and the space before it


def split(line: str) -> list[str]:
    """Split a command line into `Word`s. Raise `UsageError` if a word starts with a double quote that is not closed."""
    words: list[str] = []
    quotes = list(_QUOTES)
    position = 0
    while start := _WORD.search(line, position):
        text, end = _read_word(line, start.start(), quotes)
        word = Word(text)
        word.typed = line[position:end]
        words.append(word)
        position = end
    return words


def _read_word(line: str, position: int, quotes: list[re.Pattern[str]]) -> tuple[str, int]:
    """Return the word that starts at `position`, without its quotes, and the position at which it ends."""
    pieces = []
    if flag := _FLAG.match(line, position):
        pieces.append(unicodedata.normalize("NFKC", f"--{line[flag.start(1) : flag.end()]}"))
        position = flag.end()
    while piece := _match_quoted(line, position, quotes) or _BARE.match(line, position):
        text = piece[0] if piece.re is _BARE else piece[1]
        if piece.re is _BARE and text in _DOUBLE and not pieces:
            if after := line[position + 1 : position + 21]:
                raise UsageError("The quote before {text} is never closed.", text=after)
            raise UsageError("The quote at the end is never closed.")
        pieces.append(re.sub(r'\\(["\\])', r"\1", text) if piece.re is _IN_DOUBLE else text)
        position = piece.end()
    return "".join(pieces), position


def join_free_text(words: Sequence[str]) -> str:
    """Join words into one text. Words typed in a chat get their line breaks and inner quotes back."""
    if not all(isinstance(word, Word) for word in words):
        return " ".join(words)
    return strip_quotes("".join(word.typed for word in words if isinstance(word, Word)).strip())


def strip_quotes(text: str) -> str:
    """Remove a pair of quotes if it encloses the whole text."""
    found = _match_quoted(text, 0, list(_QUOTES))
    return str(split(text)[0]) if found and found.end() == len(text) else text


def _match_quoted(line: str, position: int, quotes: list[re.Pattern[str]]) -> re.Match[str] | None:
    """Match a quoted string at `position`.

    A kind of quote that is never closed is removed from `quotes`, because searching for its end again and again would
    take quadratic time.
    """
    found = next(filter(None, (quote.match(line, position) for quote in quotes)), None)
    if found and not found[2]:
        quotes.remove(found.re)
        return None
    return found


def normalize_name(word: str) -> str:
    """Return the canonical spelling of a command's name. `_` becomes `-`, since Telegram's menus allow only `_`."""
    return unicodedata.normalize("NFKC", word).lower().replace("_", "-")
