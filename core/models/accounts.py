"""Running totals of spending, which budgets are checked against.

An account is a name for a set of calls, such as one person's. Its totals are kept by the quarter of an hour, because a
day starts on such a boundary in every time zone.
"""

import math
from dataclasses import dataclass

from core.models.messages import Usage
from core.models.model import Payer
from core.platforms.audience import Audience, AudienceKind
from core.platforms.types import Address
from core.storage.sqlite import Tx

PERIOD_SECONDS = 900
EVERYONE = "everyone"
SHARED = "shared"  # members' calls, and all unattended ones


@dataclass(frozen=True)
class Total:
    tokens: int
    dollars: float  # for the calls whose price is known


def of_person(person: str) -> str:
    return f"by:{person}"


def of_audience(audience: Audience) -> str:
    return f"in:{audience.key}"


def of_run(payer: Payer) -> str:
    return f"run:{payer.session}:{payer.run}"


def add(tx: Tx, profile: str, payer: Payer, usage: Usage, at: float) -> None:
    """Add a call to every account that it belongs to. A negative usage takes it out again."""
    accounts = [EVERYONE, of_person(payer.person)]
    if payer.uses_shared_budget:
        accounts.append(SHARED)
    if payer.audience and payer.audience.kind is AudienceKind.ROOM:
        accounts += {of_audience(payer.audience), of_audience(_whole_chat(payer.audience))}
    if payer.run is not None:
        accounts.append(of_run(payer))
    query = """
        INSERT INTO budget_totals VALUES (?, ?, ?, ?, ?)
        ON CONFLICT DO UPDATE SET tokens = tokens + excluded.tokens, dollars = dollars + excluded.dollars
    """
    amounts = (at - at % PERIOD_SECONDS, profile, usage.input + usage.output, usage.dollars or 0)
    tx.connection.executemany(query, [(account, *amounts) for account in accounts])


def _whole_chat(room: Audience) -> Audience:
    """Return the chat that a room is in, so that a private thread also spends its chat's budget."""
    return Audience.room(Address.parse(room.id))


def total(tx: Tx, account: str, *, since: float = 0, until: float = math.inf, profile: str | None = None) -> Total:
    """Return an account's total, for one profile's work or else for all."""
    query = """
        SELECT total(tokens), total(dollars) FROM budget_totals
        WHERE account = ?1 AND period >= ?2 AND period < ?3 AND profile = coalesce(?4, profile)
    """
    [(tokens, dollars)] = tx.all(query, account, since, until, profile)
    return Total(int(tokens), round(dollars, 9))  # a reservation that was taken out leaves a rounding error


def note_warning(tx: Tx, day: float, budget: str) -> bool:
    """Record that the admins are warned about a budget on this day. Return False if they already were."""
    return bool(tx.run("INSERT OR IGNORE INTO budget_warnings VALUES (?, ?)", day, budget).rowcount)


def delete_old(tx: Tx, before: float) -> None:
    tx.run("DELETE FROM budget_totals WHERE period < ?", before)
    tx.run("DELETE FROM budget_warnings WHERE day < ?", before)
