"""Orders a search's matches by their terms, their neighbours' terms, their session's terms, and their age."""

import heapq
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from core.base.durations import DAY
from core.search import messages
from core.search.matching import TermMatches
from core.search.messages import FoundMessage
from core.search.scope import SearchScope
from core.storage.sqlite import Tx

MAX_CANDIDATES = 100
MAX_CANDIDATES_WITH_NEIGHBOURS = 30
# How much a term counts for a message when it is in another, by that one's distance. An answer rarely repeats the words
# of its question, so the message before counts most.
EARLIER_WEIGHTS = (0.7, 0.5)
LATER_WEIGHTS = (0.4, 0.4)
SESSION_WEIGHT = 0.2
TOOL_WEIGHT = 0.5  # a tool's result is less often what is wanted than what was said
LONG_MESSAGE_CHARACTERS = 1000  # a longer one has more terms by chance
RECENCY_BONUS = 0.1  # for a message of this moment
RECENCY_HALF_LIFE_SECONDS = 30 * DAY
SIMILARITY_WEIGHT = 0.5  # of the best score by words, for the message that is nearest in meaning


@dataclass
class _Candidate:
    message: FoundMessage
    shares: list[float]  # for each term: 1 if the message has it, and less if only a message near it has

    def credit(self, other: int, share: float, matches: list[TermMatches]) -> None:
        """Count the terms of the entry `other` for this message."""
        for position, match in enumerate(matches):
            if other in match.entries and share > self.shares[position]:
                self.shares[position] = share


def rank(
    tx: Tx, scope: SearchScope, matches: list[TermMatches], similar: Mapping[int, float], now: float
) -> list[FoundMessage]:
    """Return the best matches and their neighbours, best first.

    `similar` has the entries that are near the query in meaning, each with a value from 0 to 1.
    """
    scores: dict[int, float] = defaultdict(float)
    for match in matches:
        for entry in match.entries:
            scores[entry] += match.weight
    similarity_weight = SIMILARITY_WEIGHT * max(scores.values(), default=1)
    for entry, similarity in similar.items():
        scores[entry] += similarity_weight * similarity
    best = heapq.nlargest(MAX_CANDIDATES, zip(scores.values(), scores, strict=True))
    found = messages.load(tx, scope, (entry for _, entry in best))
    found.sort(key=lambda message: (scores[message.id] * _prior(message, now), message.id), reverse=True)
    candidates = _with_neighbours(tx, scope, found, matches)
    in_session: dict[str, set[int]] = defaultdict(set)  # the positions of the terms that each session has
    for candidate in candidates:
        in_session[candidate.message.session].update(i for i, share in enumerate(candidate.shares) if share)

    def score(candidate: _Candidate) -> tuple[float, int]:
        message = candidate.message
        total = sum(share * match.weight for share, match in zip(candidate.shares, matches, strict=True))
        total += SESSION_WEIGHT * sum(matches[position].weight for position in in_session[message.session])
        total += similarity_weight * similar.get(message.id, 0)
        return total * _prior(message, now), message.id

    return [candidate.message for candidate in sorted(candidates, key=score, reverse=True)]


def _with_neighbours(
    tx: Tx, scope: SearchScope, found: list[FoundMessage], matches: list[TermMatches]
) -> list[_Candidate]:
    """Add the neighbours of the best messages, and let each pair of neighbours count each other's terms."""
    candidates: dict[int, _Candidate] = {}

    def candidate_for(message: FoundMessage) -> _Candidate:
        if message.id not in candidates:
            candidates[message.id] = _Candidate(message, [float(message.id in match.entries) for match in matches])
        return candidates[message.id]

    for position, message in enumerate(found):
        candidate = candidate_for(message)
        if position >= MAX_CANDIDATES_WITH_NEIGHBOURS or message.tool:
            continue
        before, after = messages.load_neighbours(tx, scope, message, len(EARLIER_WEIGHTS))
        for neighbours, taken, given in (
            (before, EARLIER_WEIGHTS, LATER_WEIGHTS),
            (after, LATER_WEIGHTS, EARLIER_WEIGHTS),
        ):
            for distance, neighbour in enumerate(neighbours):
                candidate.credit(neighbour.id, taken[distance], matches)
                candidate_for(neighbour).credit(message.id, given[distance], matches)
    return list(candidates.values())


def _prior(message: FoundMessage, now: float) -> float:
    """Return the factor for a message's kind, length and age."""
    length: float = min(1, LONG_MESSAGE_CHARACTERS / len(message.stored_text)) ** 0.1
    recency: float = 1 + RECENCY_BONUS * 0.5 ** (max(now - message.at, 0) / RECENCY_HALF_LIFE_SECONDS)
    return (TOOL_WEIGHT if message.tool else 1) * length * recency
