"""Turns texts and queries into the words that the index holds. SQLite then folds case and stems English."""

import json
import re
import unicodedata
from dataclasses import dataclass

MAX_TERMS = 16
MAX_QUERY_CHARACTERS = 1000

# Scripts that do not put spaces between words: Thai, Lao, Burmese, Khmer, kana and Han. Korean does, but joins
# particles to its words.
_UNSPACED = re.compile(
    "([\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ecd\u1000-\u103f\u1780-\u17d3\u3005\u3041-\u3096\u30a1-\u30fa\u30fc"
    "\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0003134f]+)"
)
_QUERY_PART = re.compile(r'["“]([^"”]+)["”]|([^\s"“”]+)')
_WORD_ENDING = re.compile(r"(['’]s)?[!-/:-@\[-`{-~、。]*$")
_JSON_START = re.compile(r'\s*(\[\s*)*\{\s*"|\s*\[\s*"')
_JSON_SCALAR = re.compile(r'("(?>[^"\\\n]|\\.)*+")(\s*:\s*[\[{]?)?|[^\s"{}\[\],]+')
_STOP_WORDS = frozenset(
    """a about an and any are as at be been by can could did do does for from had has have he her him his how i if in
    is it its me my of on or our she that the their them there they this to us was we were what when where which who
    whom why will with would you your""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Term:
    """A word or a quoted phrase of a query."""

    text: str
    is_required: bool = False  # it was quoted

    @property
    def expression(self) -> str:
        """The term as an FTS5 phrase."""
        words = indexed_words(self.text).replace('"', " ").split()
        if _UNSPACED.fullmatch(words[-1]):
            if not _UNSPACED.fullmatch(self.text[-2:]) or len(self.text) == 1:
                return f'"{" ".join(words)}"*'  # in the text, a lone character may start a pair
            words.pop()  # the last character is already in the last pair
        return f'"{" ".join(words)}"'


def indexed_words(text: str) -> str:
    """Return a text as it is indexed. In an unspaced script, each character and the next one make a word."""
    return _UNSPACED.sub(lambda run: f" {' '.join(_pairs(run[0]))} ", _normalize(text))


def parse_query(query: str) -> list[Term]:
    """Split a query into terms, the quoted ones first. Common English words are dropped, unless it has no others."""
    terms: list[Term] = []
    for quoted, word in _QUERY_PART.findall(_normalize(query[:MAX_QUERY_CHARACTERS]).lower()):
        if quoted:
            terms.append(Term(quoted.strip(), is_required=True))
        for piece in _UNSPACED.split(word):
            is_run = len(piece) > 1 and _UNSPACED.fullmatch(piece)
            terms += map(Term, _pairs(piece)[:-1] if is_run else [_WORD_ENDING.sub("", piece, count=1)])
    terms = [term for term in dict.fromkeys(terms) if any(map(str.isalnum, term.text))]
    terms = [term for term in terms if term.is_required or term.text not in _STOP_WORDS] or terms
    return sorted(terms, key=lambda term: not term.is_required)[:MAX_TERMS]


def readable_result(text: str) -> str:
    """Return a tool's result with any JSON written as `key: value`. It is not parsed, because it may have been cut."""
    if not _JSON_START.match(text):
        return text
    return " ".join(map(_readable_scalar, _JSON_SCALAR.finditer(text)))


def _readable_scalar(scalar: re.Match[str]) -> str:
    if not scalar[1]:
        return scalar[0]
    try:
        return f"{json.loads(scalar[1])}{':' if scalar[2] else ';'}".encode(errors="replace").decode()
    except ValueError:
        return scalar[1]


def _normalize(text: str) -> str:
    """Fold full-width and other variant forms, and drop the mark that would join an emoji to the next word."""
    return unicodedata.normalize("NFKC", text).replace("\ufe0f", " ").replace("\0", " ")


def _pairs(run: str) -> list[str]:
    return [run[start : start + 2] for start in range(len(run))]
