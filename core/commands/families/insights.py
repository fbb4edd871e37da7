"""Where the tokens and the money went."""

from dataclasses import asdict
from typing import Annotated, Any

from core.chat.vocabulary import Role
from core.commands.command import Arg, CommandContext, Reply, command
from core.models import ledger
from core.refusal import Misuse
from core.storage.sqlite import Tx
from core.text import Phrase, Text, bold, code, lines

MOST_DAYS = 3650
SHOWN = 10  # rows under each heading; `--json` has them all
_BREAKDOWNS: dict[str, tuple[Text, str, dict[str, Any]]] = {  # heading, what to group by, which calls
    "people": (Phrase("By person"), "person", {}),
    "jobs": (Phrase("By job"), "about", {"source": "job"}),
    "cards": (Phrase("By card"), "about", {"source": "card"}),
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
        raise Misuse("Give from 1 to {most} days.", most=MOST_DAYS)
    scope: dict[str, Any] = {"since": ledger.midnight(ctx.services.profile.settings.timezone, days - 1)}
    if not ctx.caller.is_admin:
        scope["person"] = ctx.caller.id

    def read(tx: Tx) -> Reply:
        total = ledger.spent(tx, **scope)
        text: list[Text] = [
            (bold(Phrase("Last {days} days", days=days) if days > 1 else Phrase("Today")), ": ", total.summary)
        ]
        data: dict[str, object] = {"days": days, "total": asdict(total)}
        for key, (heading, group, only) in _BREAKDOWNS.items():
            rows = ledger.spent_by(tx, group, **scope | only)
            data[key] = {name: asdict(spent) for name, spent in rows.items()}
            if rows:
                text += ["", bold(heading), *((code(name), ": ", rows[name].summary) for name in list(rows)[:SHOWN])]
            if len(rows) > SHOWN:
                text.append(Phrase("and {count} more", count=len(rows) - SHOWN))
        return Reply(lines(*text), data)

    return await ctx.services.db.read(read)
