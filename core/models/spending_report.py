"""Breaks down a period's spending. Whole weeks are read from `spending_weeks`, and only its two ends call by call."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from core.base.durations import DAY
from core.models import ledger
from core.models.ledger import Spending
from core.storage.sqlite import Tx

Tables = dict[str, dict[str, Spending]]

_WEEK = 7 * DAY
_COUNTS = ("input", "output", "cache_read", "cache_write", "reasoning")
_SUMS = ", ".join(f"sum({name}) AS {name}" for name in ("calls", *_COUNTS, "dollars", "unpriced"))
_ONE_CALL = f"1 AS calls, {', '.join(_COUNTS)}, coalesce(dollars, 0.0) AS dollars, dollars IS NULL AS unpriced"


def break_down(tx: Tx, groups: Mapping[str, str], since: float, **filters: object) -> Tables:
    """Return, for each group, the totals for each value of its SQL expression, the most expensive first.

    An expression may use the person, source, provider, model and profile.
    """
    keys = "person, source, provider, model, profile"  # in the order of the table's key, so that nothing is sorted
    weeks, ends, values = _select_period(keys, since, filters)
    parts = (f"{weeks} AND about = ''", ends)
    period = " UNION ALL ".join(f"SELECT {keys}, {_SUMS} FROM ({part}) GROUP BY {keys}" for part in parts)
    totals = (f"SELECT {name!r}, {group}, {_SUMS} FROM period GROUP BY 2" for name, group in groups.items())
    return _read(tx, groups, f"WITH period AS MATERIALIZED ({period}) {' UNION ALL '.join(totals)}", values)


def by_subject(tx: Tx, sources: Sequence[str], since: float, **filters: object) -> Tables:
    """Return, for each source of runs, the totals for each job or card that they were about, as `break_down` does."""
    weeks, ends, values = _select_period("source, about", since, filters)
    is_wanted = f"source IN ({', '.join(repr(str(source)) for source in sources)})"
    query = f"""
        SELECT source, about, {_SUMS} FROM ({weeks} UNION ALL {ends})
        WHERE about > '' AND {is_wanted} GROUP BY about, source
    """
    return _read(tx, sources, query, values)


def _select_period(keys: str, since: float, filters: Mapping[str, object]) -> tuple[str, str, list[object]]:
    """Return a query for the period's whole weeks, one for its other calls, and the values that both take."""
    now, where = time.time(), "".join(f" AND {column} = ?{number}" for number, column in enumerate(filters, 5))
    weeks = f"""
        SELECT {keys}, calls, {", ".join(_COUNTS)}, dollars, unpriced FROM spending_weeks
        WHERE week >= ?3 AND week < ?4 AND calls{where}
    """
    calls = f"SELECT {keys}, {_ONE_CALL} FROM spending"
    ends = f"""
        {calls} WHERE at >= ?1 AND at < min(?3, ?4) * {_WEEK}{where}
        UNION ALL {calls} WHERE at >= max(?1, ?4 * {_WEEK}) AND at <= ?2{where}
    """
    return weeks, ends, [since, now, math.ceil(since / _WEEK), int(now // _WEEK), *filters.values()]


def _read(tx: Tx, names: Iterable[str], query: str, values: list[object]) -> Tables:
    tables: Tables = {name: {} for name in names}
    for name, key, *sums in tx.run(f"{query} ORDER BY dollars DESC, input DESC", *values):
        tables[name][key] = Spending(*sums)
    return tables


def by_day(tx: Tx, timezone: str, days: int, **filters: object) -> dict[str, Spending]:
    """Return the totals of the last `days` days in a time zone, by date, oldest first."""
    zone, found = ZoneInfo(timezone) if timezone else None, {}
    for ago in reversed(range(days)):
        start, end = ledger.midnight(timezone, ago), ledger.midnight(timezone, ago - 1)  # a day may not be 24 hours
        date = datetime.fromtimestamp(start, zone).date().isoformat()
        found[date] = ledger.total_between(tx, start, end, **filters)
    return found
