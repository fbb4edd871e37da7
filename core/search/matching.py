"""Finds the entries that have a query's terms, and weighs each term by its rarity, as BM25 does.

FTS5's own ranking reads every match in everyone's sessions. This reads a bounded number, all within the scope, so
other people's words affect neither the time nor the order.
"""

import math
from dataclasses import dataclass

from core.search import index
from core.search.scope import SearchScope
from core.search.words import Term
from core.storage.sqlite import Tx

MAX_MATCHES_PER_TERM = 500
MIN_PREFIX_CHARACTERS = 3


@dataclass
class TermMatches:
    """The entries that have one term."""

    term: Term
    expression: str
    entries: set[int]
    weight: float
    is_common: bool  # it has more matches than were read


def find_matches(tx: Tx, scope: SearchScope, terms: list[Term]) -> list[TermMatches]:
    """Return the matches of each term that has any, rarest first. Only entries with every quoted phrase count."""
    latest = index.newest_matches(tx, scope.expression, MAX_MATCHES_PER_TERM)
    if not latest:
        return []
    oldest = index.oldest_match(tx, scope.expression)

    def estimate_count(newest: list[int]) -> float:
        """Estimate a number of matches from how far back the newest ones reach."""
        if len(newest) < MAX_MATCHES_PER_TERM:
            return len(newest)
        return len(newest) * (latest[0] - oldest + 1) / (latest[0] - newest[-1] + 1)

    within = " AND ".join((scope.expression, *(term.expression for term in terms if term.is_required)))
    matches = []
    for term in terms:
        expression, newest = _find_term(tx, within, term)
        if newest:
            weight = math.log(1 + estimate_count(latest) / (estimate_count(newest) + 0.5))
            matches.append(TermMatches(term, expression, set(newest), weight, len(newest) == MAX_MATCHES_PER_TERM))
    _add_older_matches(tx, within, matches)
    return sorted(matches, key=lambda match: -match.weight)


def _find_term(tx: Tx, within: str, term: Term) -> tuple[str, list[int]]:
    """Return a term's expression and newest matches. A word that is found nowhere is tried as the start of a word."""
    expression = term.expression
    newest = index.newest_matches(tx, f"{expression} AND {within}", MAX_MATCHES_PER_TERM)
    if not newest and len(term.text) >= MIN_PREFIX_CHARACTERS and not expression.endswith("*"):
        expression += "*"
        newest = index.newest_matches(tx, f"{expression} AND {within}", MAX_MATCHES_PER_TERM)
    return expression, newest


def _add_older_matches(tx: Tx, within: str, matches: list[TermMatches]) -> None:
    """Add those older matches of the common terms that may rank high: with the rarest term, or with all of them."""
    by_rarity = sorted(matches, key=lambda match: -match.weight)
    common = [match for match in by_rarity if match.is_common]
    groups = [common] if len(common) > 1 else []
    if common and not by_rarity[0].is_common:
        groups += ([by_rarity[0], match] for match in common)
    for group in groups:
        expression = " AND ".join((*(match.expression for match in group), within))
        entries = index.newest_matches(tx, expression, MAX_MATCHES_PER_TERM)
        for match in group:
            match.entries.update(entries)
