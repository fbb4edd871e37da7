"""Splits a command typed in a chat into words, as a shell would, but forgiving what phones do to it."""

import re
import unicodedata
from collections.abc import Sequence

from core.base.errors import UsageError

_DOUBLE = '"“”„＂'
_SINGLE = "'‘’‚＇"
_WORD = re.compile(r"\S")
_FLAG = re.compile(r"(?:[—–]|[-－‐‑−—–]{2})([a-zａ-ｚ][\w－-]*)(?:[=＝]|(?=\s|$))", re.IGNORECASE)
_STARTS_A_VALUE = r"(?<![^\s=:：＝])"  # elsewhere in a word, a single quote is an apostrophe
_IN_DOUBLE = re.compile(rf"[{_DOUBLE}]((?:\\.|[^{_DOUBLE}\\])*+)([{_DOUBLE}])?", re.DOTALL)
_IN_SINGLE = re.compile(rf"{_STARTS_A_VALUE}[{_SINGLE}]((?:[^{_SINGLE}]|[{_SINGLE}](?=\w))*+)([{_SINGLE}])?")
_IN_BRACKETS = re.compile(rf"{_STARTS_A_VALUE}[「『«]([^「『«」』»]*+)([」』»])(?!\S)")
_QUOTES = (_IN_DOUBLE, _IN_SINGLE, _IN_BRACKETS)
_BARE = re.compile(r"\w+|\S")


class Word(str):
    typed: str  # with its quotes, and the space before it


def split(line: str) -> list[str]:
    words, at, quotes = list[str](), 0, list(_QUOTES)
    while start := _WORD.search(line, at):
        pieces, last_end, at = [], at, start.start()
        if flag := _FLAG.match(line, at):
            pieces.append(unicodedata.normalize("NFKC", f"--{line[flag.start(1) : flag.end()]}"))
            at = flag.end()
        while piece := _match_quoted(line, at, quotes) or _BARE.match(line, at):
            text = piece[0] if piece.re is _BARE else piece[1]
            if piece.re is _BARE and text in _DOUBLE and not pieces:
                if after := line[at + 1 : at + 21]:
                    raise UsageError("The quote before {text} is never closed.", text=after)
                raise UsageError("The quote at the end is never closed.")
            pieces.append(re.sub(r'\\(["\\])', r"\1", text) if piece.re is _IN_DOUBLE else text)
            at = piece.end()
        words.append(word := Word("".join(pieces)))
        word.typed = line[last_end:at]
    return words


def join_free_text(words: Sequence[str]) -> str:
    """Words from a chat get their line breaks and inner quotes back."""
    if not all(isinstance(word, Word) for word in words):
        return " ".join(words)
    return strip_quotes("".join(word.typed for word in words if isinstance(word, Word)).strip())


def strip_quotes(text: str) -> str:
    """Less the quotes that enclose all of it."""
    found = _match_quoted(text, 0, list(_QUOTES))
    return str(split(text)[0]) if found and found.end() == len(text) else text


def _match_quoted(line: str, at: int, quotes: list[re.Pattern[str]]) -> re.Match[str] | None:
    """A kind that is never closed is dropped from `quotes`, as looking for its end again would take quadratic time."""
    found = next(filter(None, (quote.match(line, at) for quote in quotes)), None)
    if found and not found[2]:
        quotes.remove(found.re)
        return None
    return found


def normalize_name(word: str) -> str:
    """A command's name in its one spelling. Telegram's menus allow only `_`."""
    return unicodedata.normalize("NFKC", word).lower().replace("_", "-")
