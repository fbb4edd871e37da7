"""Records the tokens and cost of every model call in the `spending` table, and totals them."""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from core.base.text import Phrase, Text, join_text
from core.models import accounts
from core.models.messages import Usage
from core.models.model import ModelChoice, Payer
from core.storage.sqlite import Tx

MODEL_LABEL_SQL = "provider || ':' || model"  # a `group` for `spending_by`
_SUMS = (
    "count(*), total(input), total(output), total(cache_read), total(cache_write), total(reasoning),"
    " total(dollars), count(*) - count(dollars)"
)


@dataclass(frozen=True)
class Spending:
    """The totals for a set of model calls."""

    calls: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int
    dollars: float  # the cost of the calls whose price is known
    unpriced: int  # the number of calls whose price is unknown

    @property
    def tokens(self) -> int:
        return self.input + self.output

    @property
    def cost(self) -> str:
        """The cost as text, such as `$0.0123`. It ends in `+` if some prices are unknown, and is empty if all are."""
        if self.unpriced and self.unpriced == self.calls:
            return ""
        return format_dollars(self.dollars) + ("+" if self.unpriced else "")

    @property
    def summary(self) -> Text:
        if not self.calls:
            return Phrase("no model calls")
        tokens = Phrase("{count} tokens", count=f"{self.tokens:,}")
        calls = Phrase("{count} calls", count=f"{self.calls:,}") if self.calls > 1 else Phrase("1 call")
        return join_text(" · ", (tokens, calls, self.cost or Phrase("price unknown")))


NOTHING = Spending(0, 0, 0, 0, 0, 0, 0, 0)


def format_dollars(dollars: float) -> str:
    return f"${dollars:.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def midnight(timezone: str, days_ago: int = 0) -> float:
    """Return the timestamp at which today, or an earlier day, began in this time zone."""
    now = datetime.fromtimestamp(time.time(), ZoneInfo(timezone) if timezone else None)
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    return (today - timedelta(days=days_ago)).timestamp()


def record(tx: Tx, profile: str, payer: Payer, choice: ModelChoice, usage: Usage) -> None:
    """Record one call, and count it towards the budgets."""
    now = time.time()
    who = (profile, payer.person, payer.session, payer.run, payer.source, payer.about, choice.provider, choice.model)
    amounts = (usage.input, usage.output, usage.cache_read, usage.cache_write, usage.reasoning, usage.dollars)
    row = (now, *who, *amounts, payer.audience.key if payer.audience else "")
    tx.run(f"INSERT INTO spending VALUES (NULL{', ?' * len(row)})", *row)
    accounts.add(tx, profile, payer, usage, now)


def total_spending(tx: Tx, *, since: float | None = None, **filters: object) -> Spending:
    """Total the calls that have these column values, such as `session=…` or `session=…, run=…`.

    Subagents, advisers and summaries count towards the session and the run that they serve.
    """
    return spending_by(tx, "''", since=since, **filters).get("", NOTHING)


def total_between(tx: Tx, start: float, end: float, **filters: object) -> Spending:
    """Total the calls from `start` until just before `end`, but none that is in the future."""
    where = "".join(f" AND {column} = ?" for column in filters)
    query = f"SELECT {_SUMS} FROM spending WHERE at >= ? AND at < ?{where}"
    return _from_sums(*tx.all(query, start, min(end, time.time()), *filters.values())[0])


def spending_by(tx: Tx, group: str, *, since: float | None = None, **filters: object) -> dict[str, Spending]:
    """Return the totals for each value of the SQL expression `group`, the most expensive first."""
    conditions = {f"{column} = ?": value for column, value in filters.items()}
    if since:
        # Calls that were recorded while the clock was ahead do not belong to every day until then.
        conditions |= {"at >= ?": since, "at <= ?": time.time()}
    where = " AND ".join(conditions) or "1"
    # Column 8 is the dollars, and column 3 the input tokens.
    query = f"SELECT {group}, {_SUMS} FROM spending WHERE {where} GROUP BY 1 ORDER BY 8 DESC, 3 DESC"
    return {name: _from_sums(*sums) for name, *sums in tx.all(query, *conditions.values())}


def _from_sums(*sums: float) -> Spending:
    *counts, dollars, unpriced = sums
    calls, prompt, output, cache_read, cache_write, reasoning = map(int, counts)
    return Spending(calls, prompt, output, cache_read, cache_write, reasoning, dollars, int(unpriced))
