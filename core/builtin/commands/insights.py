"""The `/insights` command, which breaks down tokens and cost."""

from typing import Annotated

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, bold, code, lines, truncate_line
from core.builtin.commands.kanban.context import actor_of
from core.commands.command import Arg, CommandContext, Reply, command
from core.kanban.cards import queries
from core.kanban.cards.transaction import Board
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.models import ledger, spending_report
from core.models.ledger import Spending
from core.platforms.types import Role
from core.runs.rows import spender_names
from core.runs.run import SourceKind
from core.storage.sqlite import Tx

MAX_DAYS = 3650
MAX_ROWS_SHOWN = 10  # rows under each heading; `--json` has them all
_HEADINGS: dict[str, Text] = {
    "people": Phrase("By person"),
    "jobs": Phrase("By job"),
    "cards": Phrase("By card"),
    "models": Phrase("By model"),
    "profiles": Phrase("By profile"),
    "sources": Phrase("By source"),
}
_GROUPS = {"total": "''", "people": "person", "models": ledger.MODEL_LABEL_SQL}
_DETAILED_GROUPS = {"profiles": "profile", "sources": "source"}


@command("insights", role=Role.MEMBER)
async def insights(
    ctx: CommandContext,
    period: Annotated[int | None, Arg(metavar="DAYS")] = None,
    *,
    days: Annotated[int, Arg("how many days, counting today")] = 30,
    detailed: Annotated[bool, Arg("also by profile, source and day")] = False,
) -> Reply:
    """Show tokens and cost by person, job, card and model. A member sees their own."""
    days = days if period is None else period
    if not 0 < days <= MAX_DAYS:
        raise UsageError("The number of days must be from 1 to {limit}.", limit=MAX_DAYS)
    timezone = ctx.services.profile.settings.timezone
    since = ledger.midnight(timezone, days - 1)
    scope = {} if ctx.caller.is_admin else {"person": ctx.caller.id}
    if not ctx.audience.is_person:
        scope["audience"] = ctx.audience.key

    def read(tx: Tx) -> tuple[spending_report.Tables, dict[str, str]]:
        tables = spending_report.break_down(tx, _GROUPS | (_DETAILED_GROUPS if detailed else {}), since, **scope)
        subjects = spending_report.by_subject(tx, (SourceKind.JOB, SourceKind.CARD), since, **scope)
        tables |= {"jobs": subjects[SourceKind.JOB], "cards": subjects[SourceKind.CARD]}
        if detailed:
            tables["dates"] = spending_report.by_day(tx, timezone, days, **scope)
        names = spender_names(tx) | (_jobs(ctx, tx) if tables["jobs"] else {})
        return tables, {key: name for key, name in names.items() if key in tables["people"] or key in tables["jobs"]}

    tables, names = await ctx.services.db.read(read, slow=True)
    total = tables.pop("total").get("", ledger.NOTHING)
    names |= await _cards(ctx, list(tables["cards"])[:MAX_ROWS_SHOWN])
    text = lines(
        (bold(Phrase("Last {days} days", days=days) if days > 1 else Phrase("Today")), ": ", total.summary),
        *(_section(heading, list(tables[key].items()), names) for key, heading in _HEADINGS.items() if key in tables),
        _section(Phrase("By day"), list(reversed(tables["dates"].items())), {}) if detailed else None,
    )
    data = {key: {row_id: vars(spent) for row_id, spent in rows.items()} for key, rows in tables.items()}
    return Reply(text, {"days": days, "total": vars(total), **data, "names": names})


def _section(heading: Text, rows: list[tuple[str, Spending]], names: dict[str, str]) -> Text | None:
    if not rows:
        return None
    return lines(
        "",
        bold(heading),
        *((_label(key, names.get(key)), ": ", spent.summary) for key, spent in rows[:MAX_ROWS_SHOWN]),
        Phrase("and {count} more", count=len(rows) - MAX_ROWS_SHOWN) if len(rows) > MAX_ROWS_SHOWN else None,
    )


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
