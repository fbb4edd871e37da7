"""The `/insights` command, which breaks down tokens and cost."""

from dataclasses import asdict
from typing import Annotated, Any

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, bold, code, lines, truncate_line
from core.builtin.commands.kanban.context import actor_of
from core.commands.command import Arg, CommandContext, Reply, command
from core.kanban.cards import queries
from core.kanban.cards.card import DEFAULT_BOARD
from core.kanban.cards.transaction import Board
from core.kanban.service import BoardService
from core.models import ledger
from core.models.ledger import Spending
from core.platforms.types import Role
from core.runs.rows import spender_names
from core.runs.run import SourceKind
from core.storage.sqlite import Tx

MAX_DAYS = 3650
MAX_ROWS_SHOWN = 10  # rows under each heading; `--json` has them all
_BREAKDOWNS: dict[str, tuple[Text, str, dict[str, Any]]] = {  # heading, what to group by, which calls
    "people": (Phrase("By person"), "person", {}),
    "jobs": (Phrase("By job"), "about", {"source": SourceKind.JOB}),
    "cards": (Phrase("By card"), "about", {"source": SourceKind.CARD}),
    "models": (Phrase("By model"), ledger.MODEL_LABEL_SQL, {}),
}


@command("insights", role=Role.MEMBER)
async def insights(
    ctx: CommandContext,
    period: Annotated[int | None, Arg(metavar="DAYS")] = None,
    *,
    days: Annotated[int, Arg("how many days, counting today")] = 30,
) -> Reply:
    """Show tokens and cost by person, job, card and model. A member sees their own."""
    days = days if period is None else period
    if not 0 < days <= MAX_DAYS:
        raise UsageError("The number of days must be from 1 to {limit}.", limit=MAX_DAYS)
    scope: dict[str, Any] = {"since": ledger.midnight(ctx.services.profile.settings.timezone, days - 1)}
    if not ctx.caller.is_admin:
        scope["person"] = ctx.caller.id
    if not ctx.audience.is_person:
        scope["audience"] = ctx.audience.key

    def read(tx: Tx) -> tuple[Spending, dict[str, dict[str, Spending]], dict[str, dict[str, str]]]:
        tables = {key: ledger.spending_by(tx, group, **scope | only) for key, (_, group, only) in _BREAKDOWNS.items()}
        names = {"people": spender_names(tx, scope["since"]), "jobs": _jobs(ctx, tx) if tables["jobs"] else {}}
        return ledger.total_spending(tx, **scope), tables, names

    total, tables, names = await ctx.services.db.read(read, slow=True)
    names |= {"cards": await _cards(ctx, list(tables["cards"])[:MAX_ROWS_SHOWN]), "models": {}}
    text: list[Text] = [
        (bold(Phrase("Last {days} days", days=days) if days > 1 else Phrase("Today")), ": ", total.summary)
    ]
    for key, rows in tables.items():
        if rows:
            text += ["", bold(_BREAKDOWNS[key][0])]
            text += (
                (_label(row_id, names[key].get(row_id)), ": ", rows[row_id].summary)
                for row_id in list(rows)[:MAX_ROWS_SHOWN]
            )
        if len(rows) > MAX_ROWS_SHOWN:
            text.append(Phrase("and {count} more", count=len(rows) - MAX_ROWS_SHOWN))
    data = {key: {row_id: asdict(spent) for row_id, spent in rows.items()} for key, rows in tables.items()}
    return Reply(lines(*text), {"days": days, "total": asdict(total), **data})


def _label(key: str, name: str | None) -> Text:
    return (truncate_line(name, 40), " (", code(key), ")") if name else code(key)


def _jobs(ctx: CommandContext, tx: Tx) -> dict[str, str]:
    """Return job titles by id. A title may be private, so this includes only the jobs that `/cron list` would show."""
    from core.cron.service import JobService  # loads pydantic

    service = JobService(ctx.services, ctx.caller, ctx.inbox_event.to if ctx.inbox_event else None)
    return {entry.job.id: entry.job.title for entry in service.list_visible(tx)}


async def _cards(ctx: CommandContext, ids: list[str]) -> dict[str, str]:
    """Return card titles by id. A group gets only its own cards' titles. If the board is unavailable, none."""
    if not ids:
        return {}
    try:
        return await Board(ctx.services.get(BoardService).store, DEFAULT_BOARD, actor_of(ctx)).read(queries.titles, ids)
    except UserError:
        return {}
