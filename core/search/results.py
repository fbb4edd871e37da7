"""What `session_search` tells the model: ranked hits, the messages around one, or the latest sessions."""

import re
import time
from collections.abc import Mapping
from datetime import datetime

from core.base.text import shorten
from core.search import messages
from core.search.matching import TermMatches, find_matches
from core.search.messages import FoundMessage
from core.search.ranking import rank
from core.search.scope import SearchScope
from core.search.words import parse_query
from core.storage.sqlite import Tx

MAX_HITS = 10
EXCERPT_CHARACTERS = 150  # on each side of a match
NEIGHBOURS = 3
MAX_MESSAGE_CHARACTERS = 4000
_MAX_ENDING_CHARACTERS = 4  # stemming may have matched the word with another ending
_SPEAKERS = {"user": "user", "assistant": "you"}


def search(tx: Tx, scope: SearchScope, query: str, similar: Mapping[int, float] | None = None) -> str:
    """Return excerpts of the messages that best match the query, best first."""
    terms = parse_query(query)
    matches = find_matches(tx, scope, terms)
    required = [match for match in matches if match.term.is_required]
    if len(required) < sum(term.is_required for term in terms):
        return ""
    hits: dict[tuple[float, str], FoundMessage] = {}
    for message in rank(tx, scope, matches, similar or {}, time.time()):
        if len(hits) < MAX_HITS and all(message.id in match.entries for match in required):
            hits.setdefault((message.at, message.stored_text), message)  # a branched session repeats its parent's
    return "\n".join(_format(scope, hit, _excerpt(hit, matches)) for hit in hits.values())


def read_around(tx: Tx, scope: SearchScope, entry: int) -> str:
    """Return one message in full, with a few shortened messages before and after it."""
    found = messages.load(tx, scope, [entry])
    if not found:
        return ""
    before, after = messages.load_neighbours(tx, scope, found[0], NEIGHBOURS)

    def text_of(message: FoundMessage) -> str:
        if message.id == entry:
            return message.text
        return shorten(message.text, MAX_MESSAGE_CHARACTERS, whole=f"message {message.id}")

    return "\n".join(_format(scope, message, text_of(message)) for message in (*reversed(before), *found, *after))


def list_recent(tx: Tx, scope: SearchScope) -> str:
    """List the most recently active sessions, each with the start of its first message."""
    starts = messages.load_session_starts(tx, scope, MAX_HITS)
    return "\n".join(_format(scope, message, _excerpt(message, [])) for message in starts)


def _excerpt(message: FoundMessage, matches: list[TermMatches]) -> str:
    """Return the text round the message's rarest term, or its start if it has none."""
    text, middle = message.text, 0
    for match in matches:
        word = match.term.text
        stem = word[: max(_MAX_ENDING_CHARACTERS, len(word) - _MAX_ENDING_CHARACTERS)]
        patterns = (re.compile(re.escape(each), re.IGNORECASE) for each in (word, stem))
        if message.id in match.entries and (found := next(filter(None, (p.search(text) for p in patterns)), None)):
            middle = found.start()
            break
    start = max(middle - EXCERPT_CHARACTERS, 0)
    end = start + 2 * EXCERPT_CHARACTERS
    return f"{'…' if start else ''}{' '.join(text[start:end].split())}{'…' if end < len(text) else ''}"


def _format(scope: SearchScope, message: FoundMessage, text: str) -> str:
    when = datetime.fromtimestamp(message.at, scope.zone)
    title = f" in {message.title}" if message.title else ""
    speaker = f"tool {message.tool}" if message.tool else _SPEAKERS[message.kind]
    return f"#{message.id} {when:%Y-%m-%d %H:%M}{title}, {speaker}: {text}"
