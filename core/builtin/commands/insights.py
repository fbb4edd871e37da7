"""Where the tokens and the money went."""

from dataclasses import asdict
from typing import Annotated, Any

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, bold, code, lines, truncate_line
from core.commands.command import Arg, CommandContext, Reply, command
from core.kanban.cards import queries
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
    if not (ctx.caller.is_admin and ctx.in_private):
        scope["person"] = ctx.caller.id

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
                (_label(each, names[key].get(each)), ": ", rows[each].summary) for each in list(rows)[:MAX_ROWS_SHOWN]
            )
        if len(rows) > MAX_ROWS_SHOWN:
            text.append(Phrase("and {count} more", count=len(rows) - MAX_ROWS_SHOWN))
    data = {key: {each: asdict(spent) for each, spent in rows.items()} for key, rows in tables.items()}
    return Reply(lines(*text), {"days": days, "total": asdict(total), **data})


def _label(key: str, name: str | None) -> Text:
    return (truncate_line(name, 40), " (", code(key), ")") if name else code(key)


def _jobs(ctx: CommandContext, tx: Tx) -> dict[str, str]:
    """A title may be private, so it is given only where `/cron list` would give it."""
    from core.cron.service import JobService

    service = JobService(ctx.services, ctx.caller, ctx.inbox_event.to if ctx.inbox_event else None)
    return {each.job.id: each.job.title for each in service.list_visible(tx)}


async def _cards(ctx: CommandContext, ids: list[str]) -> dict[str, str]:
    """A group is given the titles of its own cards only. Without the board, the figures still stand."""
    if not ids:
        return {}
    group = (
        f"{ctx.inbox_event.to.platform}:{ctx.inbox_event.to.chat}"
        if ctx.inbox_event and not ctx.inbox_event.to.direct
        else None
    )
    try:
        return await ctx.services.get(BoardService).store.read(lambda tx: queries.titles(tx, ids, chat=group))
    except UserError:
        return {}
