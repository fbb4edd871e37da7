"""Breaks down a period's spending. Whole days are read from `spending_days`, and only its two ends call by call."""

import math
import time
from collections.abc import Mapping
from datetime import datetime
from zoneinfo import ZoneInfo

from core.models import ledger
from core.models.ledger import Spending
from core.storage.sqlite import Tx

_DAY = 86400
_KEYS = "person, source, about, provider, model, profile"
_COUNTS = ("input", "output", "cache_read", "cache_write", "reasoning")
_SUMS = ", ".join(f"sum({name}) AS {name}" for name in ("calls", *_COUNTS, "dollars", "unpriced"))


def break_down(tx: Tx, groups: Mapping[str, str], since: float, **filters: object) -> dict[str, dict[str, Spending]]:
    """Return, for each group, the totals for each value of its SQL expression, the most expensive first.

    An expression may use the columns in `_KEYS`. Calls for which it is NULL are left out of that group.
    """
    now = time.time()
    first_day, today = math.ceil(since / _DAY), int(now // _DAY)
    where = "".join(f" AND {column} = ?{number}" for number, column in enumerate(filters, 5))
    calls = f"SELECT {_KEYS}, 1, {', '.join(_COUNTS)}, coalesce(dollars, 0.0), dollars IS NULL FROM spending"
    totals = " UNION ALL ".join(
        f"SELECT {name!r}, {group}, {_SUMS} FROM period WHERE {group} IS NOT NULL GROUP BY 2"
        for name, group in groups.items()
    )
    query = f"""
        WITH period AS MATERIALIZED (
            SELECT {_KEYS}, {_SUMS} FROM spending_days WHERE day >= ?3 AND day < ?4 AND calls{where} GROUP BY {_KEYS}
            UNION ALL {calls} WHERE at >= ?1 AND at < min(?3, ?4) * {_DAY}{where}
            UNION ALL {calls} WHERE at >= max(?1, ?4 * {_DAY}) AND at <= ?2{where}
        ) {totals}
    """
    rows = tx.all(query, since, now, first_day, today, *filters.values())
    found: dict[str, dict[str, Spending]] = {name: {} for name in groups}
    for name, value, *amounts in sorted(rows, key=lambda row: (-row["dollars"], -row["input"])):
        found[name][value] = Spending(*amounts)
    return found


def by_day(tx: Tx, timezone: str, days: int, **filters: object) -> dict[str, Spending]:
    """Return the totals of the last `days` days in a time zone, by date, oldest first."""
    zone, found = ZoneInfo(timezone) if timezone else None, {}
    for ago in reversed(range(days)):
        start, end = ledger.midnight(timezone, ago), ledger.midnight(timezone, ago - 1)  # a day may not be 24 hours
        date = datetime.fromtimestamp(start, zone).date().isoformat()
        found[date] = ledger.total_between(tx, start, end, **filters)
    return found
