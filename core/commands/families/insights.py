"""Where the tokens and the money went."""

from dataclasses import asdict
from typing import Annotated, Any

from core.board import queries
from core.board.service import BoardService
from core.chat.vocabulary import Role
from core.commands.command import Arg, CommandContext, Reply, command
from core.models import ledger
from core.models.ledger import Spent
from core.refusal import Misuse, Refusal
from core.runs.rows import spender_names
from core.runs.run import SourceKind
from core.storage.sqlite import Tx
from core.text import Phrase, Text, bold, code, excerpt, lines

MOST_DAYS = 3650
SHOWN = 10  # rows under each heading; `--json` has them all
_BREAKDOWNS: dict[str, tuple[Text, str, dict[str, Any]]] = {  # heading, what to group by, which calls
    "people": (Phrase("By person"), "person", {}),
    "jobs": (Phrase("By job"), "about", {"source": SourceKind.JOB}),
    "cards": (Phrase("By card"), "about", {"source": SourceKind.CARD}),
    "models": (Phrase("By model"), ledger.MODEL, {}),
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
    if not 0 < days <= MOST_DAYS:
        raise Misuse("The number of days must be from 1 to {limit}.", limit=MOST_DAYS)
    scope: dict[str, Any] = {"since": ledger.midnight(ctx.services.profile.settings.timezone, days - 1)}
    if not (ctx.caller.is_admin and ctx.in_private):
        scope["person"] = ctx.caller.id

    def read(tx: Tx) -> tuple[Spent, dict[str, dict[str, Spent]], dict[str, dict[str, str]]]:
        tables = {key: ledger.spent_by(tx, group, **scope | only) for key, (_, group, only) in _BREAKDOWNS.items()}
        names = {"people": spender_names(tx, scope["since"]), "jobs": _jobs(ctx, tx) if tables["jobs"] else {}}
        return ledger.spent(tx, **scope), tables, names

    total, tables, names = await ctx.services.db.read(read, slow=True)
    names |= {"cards": await _cards(ctx, list(tables["cards"])[:SHOWN]), "models": {}}
    text: list[Text] = [
        (bold(Phrase("Last {days} days", days=days) if days > 1 else Phrase("Today")), ": ", total.summary)
    ]
    for key, rows in tables.items():
        if rows:
            text += ["", bold(_BREAKDOWNS[key][0])]
            text += ((_label(each, names[key].get(each)), ": ", rows[each].summary) for each in list(rows)[:SHOWN])
        if len(rows) > SHOWN:
            text.append(Phrase("and {count} more", count=len(rows) - SHOWN))
    data = {key: {each: asdict(spent) for each, spent in rows.items()} for key, rows in tables.items()}
    return Reply(lines(*text), {"days": days, "total": asdict(total), **data})


def _label(key: str, name: str | None) -> Text:
    return (excerpt(name, 40), " (", code(key), ")") if name else code(key)


def _jobs(ctx: CommandContext, tx: Tx) -> dict[str, str]:
    """A title may be private, so it is given only where `/cron list` would give it."""
    from core.cron.desk import Desk

    desk = Desk(ctx.services, ctx.caller, ctx.visit.to if ctx.visit else None)
    return {each.job.id: each.job.title for each in desk.visible(tx)}


async def _cards(ctx: CommandContext, ids: list[str]) -> dict[str, str]:
    """A group is given the titles of its own cards only. Without the board, the figures still stand."""
    if not ids:
        return {}
    group = f"{ctx.visit.to.platform}:{ctx.visit.to.chat}" if ctx.visit and not ctx.visit.to.direct else None
    try:
        return await ctx.services.get(BoardService).store.read(lambda tx: queries.titles(tx, ids, chat=group))
    except Refusal:
        return {}
