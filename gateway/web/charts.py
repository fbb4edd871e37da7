"""The data for the dashboard's charts. It covers this profile, including the workers that it dispatched."""

import time
from datetime import datetime
from typing import Literal

from core.commands.command import CommandContext, Reply, command
from core.kanban.cards.card import Json
from core.models import ledger
from core.models.ledger import Spending
from core.platforms.types import Role
from core.storage.sqlite import Tx

MAX_RANKED_ROWS = 8
HOURS = 24
_GROUPS = {"model": ledger.MODEL_LABEL_SQL, "profile": "profile", "person": "person", "source": "source"}


@command("spending", role=Role.ADMIN)
async def spending(ctx: CommandContext, *, days: Literal[7, 30, 90] = 30) -> Reply:
    """Tokens and dollars for each day, and where most went."""
    settings = ctx.services.profile.settings
    midnights = [ledger.midnight(settings.timezone, ago) for ago in range(days)]  # a day may not be 24 hours
    dates = [datetime.fromtimestamp(at, settings.zone).date().isoformat() for at in midnights]
    cases = " ".join(f"WHEN at >= {at} THEN {day!r}" for at, day in zip(midnights, dates, strict=True))
    date_sql = f"CASE {cases} END"

    def read(tx: Tx) -> Json:
        since = midnights[-1]
        daily = ledger.spending_by(tx, date_sql, since=since)
        ranks = {name: list(ledger.spending_by(tx, group, since=since).items()) for name, group in _GROUPS.items()}
        return {
            "total": _amount("", ledger.total_spending(tx, since=since)),
            "days": [_amount(day, daily.get(day, Spending(0, 0, 0, 0, 0, 0, 0, 0))) for day in reversed(dates)],
            "by": {name: [_amount(*row) for row in rows[:MAX_RANKED_ROWS]] for name, rows in ranks.items()},
        }

    return Reply(data=await ctx.services.db.read(read))


@command("turns", role=Role.ADMIN)
async def turns(ctx: CommandContext) -> Reply:
    """For each recent hour: the runs that ended, those of them that failed, and their mean time from being queued."""
    start = (int(time.time()) // 3600 - HOURS + 1) * 3600
    query = """
        SELECT CAST((ended_at - ?1) / 3600 AS INTEGER), count(*),
            count(*) FILTER (WHERE ending IN ('failed', 'unavailable')), avg(ended_at - created_at)
        FROM runs WHERE ended_at >= ?1 AND ending != 'joined' GROUP BY 1
    """
    found = {hour: rest for hour, *rest in await ctx.services.db.read(lambda tx: tx.all(query, start))}
    hours = [(start + 3600 * hour, *found.get(hour, (0, 0, 0))) for hour in range(HOURS)]
    return Reply(data=[dict(zip(("at", "ended", "failed", "seconds"), each, strict=True)) for each in hours])


def _amount(name: str, spent: Spending) -> Json:
    return {"name": name, "calls": spent.calls, "tokens": spent.tokens, "dollars": spent.dollars, "cost": spent.cost}
