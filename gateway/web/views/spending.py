"""The spending report: what `insights` returns, ready for charts."""

from typing import Literal

from core.builtin.commands.insights import MAX_ROWS_SHOWN, insights
from core.commands.command import CommandContext, Reply, command
from core.commands.registry import Invocation
from core.kanban.cards.card import Json
from core.models.ledger import Spending
from core.platforms.types import Role

MAX_ROWS = 1000
_GROUPS = {
    "person": "people",
    "model": "models",
    "profile": "profiles",
    "source": "sources",
    "job": "jobs",
    "card": "cards",
}


@command("spending", role=Role.MEMBER)
async def spending(ctx: CommandContext, *, days: Literal[7, 30, 90] = 30) -> Reply:
    """Tokens and dollars for each day, and where they went. A member gets their own."""
    report = (await Invocation(insights, {"days": days, "detailed": True}).run(ctx)).data
    assert isinstance(report, dict)

    def amount(key: str, sums: Json) -> Json:
        spent, name = Spending(**sums), report["names"].get(key) or key
        return {
            "id": key,
            "name": name,
            "calls": spent.calls,
            "tokens": spent.tokens,
            "dollars": spent.dollars,
            "cost": spent.cost,
        }

    def ranking(table: str) -> Json:
        rows = list(report[table].items())
        limit = MAX_ROWS_SHOWN if table == "cards" else MAX_ROWS  # only that many cards have their titles
        return {"count": len(rows), "rows": [amount(*row) for row in rows[:limit]]}

    return Reply(
        data={
            "total": amount("", report["total"]),
            "days": [amount(*row) for row in report["dates"].items()],
            "by": {name: ranking(table) for name, table in _GROUPS.items()},
        }
    )
