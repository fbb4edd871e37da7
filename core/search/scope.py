"""Which sessions a search may read, as a condition in SQL and as an expression for the index."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from core.platforms.audience import Audience

# On `sessions s`, with `SearchScope.values`. Every row that is shown must pass it; the index only narrows the search.
IS_VISIBLE = """(s.id = :session OR s.owner = :person
    AND (:private OR s.audience IN (SELECT value FROM json_each(:audiences))))"""


@dataclass(frozen=True)
class SearchScope:
    """The current session and the caller's own: all of them in private, and in a room those that it may read."""

    person: str
    audience: Audience
    session: str = ""
    run: int = 0  # the current run is left out, because its own messages would match every query
    zone: ZoneInfo | None = None

    @property
    def is_private(self) -> bool:
        return self.audience == Audience.person(self.person)

    @property
    def values(self) -> dict[str, object]:
        """The named parameters of `IS_VISIBLE`, and `run`."""
        audiences = json.dumps([audience.key for audience in self.audience.readable])
        named = {"person": self.person, "session": self.session, "run": self.run}
        return named | {"private": self.is_private, "audiences": audiences}

    @property
    def expression(self) -> str:
        """The FTS5 expression that matches the entries of these sessions."""
        in_audiences = (_token(self.person, audience.key) for audience in self.audience.readable)
        own = _token(self.person) if self.is_private else " OR ".join(in_audiences)
        return f"({_token('', self.session)} OR {own})"


def scope_tokens(session: str, owner: str, audience_key: str) -> str:
    """Return what the index holds in the column `scope` for an entry of this session."""
    return f"{_token('', session)} {_token(owner)} {_token(owner, audience_key)}"


def _token(*values: str) -> str:
    """Return a single word for these values. It ends in a digit, so that it is not stemmed."""
    return hashlib.blake2b("\0".join(values).encode(), digest_size=8).hexdigest() + "0"
