"""What every model call has cost."""

import time
from dataclasses import astuple, dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from core.base.text import Phrase, Text, join_text
from core.models.messages import Usage
from core.models.model import ModelChoice, Payer
from core.storage.sqlite import Tx

MODEL_LABEL_SQL = "provider || ':' || model"  # for `spent_by`
_SUMS = (
    "count(*), total(input), total(output), total(cache_read), total(cache_write), total(reasoning),"
    " total(dollars), count(*) - count(dollars)"
)


@dataclass(frozen=True)
class Spending:
    calls: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int
    dollars: float  # of the calls whose price is known
    unpriced: int  # the calls whose price is not

    @property
    def tokens(self) -> int:
        return self.input + self.output

    @property
    def cost(self) -> str:
        """Such as `$0.0123`; with a `+` if some prices are unknown, and empty if all are."""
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


def format_dollars(dollars: float) -> str:
    return f"${dollars:.4f}" if 0 < dollars < 1 else f"${dollars:,.2f}"


def midnight(timezone: str, days_ago: int = 0) -> float:
    today = datetime.now(ZoneInfo(timezone) if timezone else None).replace(hour=0, minute=0, second=0, microsecond=0)
    return (today - timedelta(days=days_ago)).timestamp()


def record(tx: Tx, profile: str, payer: Payer, choice: ModelChoice, usage: Usage) -> int:
    who = (profile, payer.person, payer.session, payer.run, payer.source, payer.about, choice.provider, choice.model)
    row = (time.time(), *who, *astuple(usage))
    entry: int = tx.value(f"INSERT INTO spending VALUES (NULL{', ?' * len(row)}) RETURNING id", *row)
    return entry


def delete(tx: Tx, entry: int) -> None:
    tx.run("DELETE FROM spending WHERE id = ?", entry)


def total_spending(tx: Tx, *, since: float | None = None, **equal: object) -> Spending:
    """The total of the calls with these column values, such as `session=…` or `session=…, run=…`.

    Subagents, advisers and summaries count towards the session and the run that they serve.
    """
    return spending_by(tx, "''", since=since, **equal).get("") or Spending(0, 0, 0, 0, 0, 0, 0, 0)


def spending_by(tx: Tx, group: str, *, since: float | None = None, **equal: object) -> dict[str, Spending]:
    """The same for each value of the SQL expression `group`, dearest first."""
    tests = {f"{column} = ?": value for column, value in equal.items()} | ({"at >= ?": since} if since else {})
    query = f"SELECT {group}, {_SUMS} FROM spending WHERE {' AND '.join(tests) or 1} GROUP BY 1 ORDER BY 8 DESC, 3 DESC"
    return {
        name: Spending(calls, int(read), int(written), int(hits), int(writes), int(thought), dollars, unpriced)
        for name, calls, read, written, hits, writes, thought, dollars, unpriced in tx.all(query, *tests.values())
    }
