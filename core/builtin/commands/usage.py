"""The `/usage` command, which shows what a session has cost and how much of each budget is spent."""

from dataclasses import asdict, replace

from core.base.text import Phrase, Text, bold, code, lines
from core.commands.command import CommandContext, Reply, command
from core.commands.listing import thread_session_note
from core.models import ledger
from core.models.budgets import Budget, budgets_for
from core.models.model import Payer
from core.platforms.types import Role
from core.sessions import sessions
from core.storage.sqlite import Tx


@command("usage", role=Role.MEMBER)
async def usage(ctx: CommandContext) -> Reply:
    """Show this session's tokens and cost, including advisers and subagents. The terminal shows today's."""
    profile = ctx.services.profile
    payer = ctx.inbox_event.payer if ctx.inbox_event else Payer(ctx.caller.id, is_admin=ctx.caller.is_admin)
    # As unattended work, so that an admin also sees the budget that members, jobs and cards share.
    budgets = list(budgets_for(profile, ctx.profile, replace(payer, attended=False)))

    def read(tx: Tx) -> Reply:
        if ctx.inbox_event:
            session = sessions.current(tx, ctx.inbox_event.conversation)
            title, total = Phrase("This session"), ledger.total_spending(tx, session=session)
            by_model = ledger.spending_by(tx, ledger.MODEL_LABEL_SQL, session=session)
        else:
            since = ledger.midnight(profile.settings.timezone)
            title, total = Phrase("Today"), ledger.total_spending(tx, since=since)
            by_model = ledger.spending_by(tx, ledger.MODEL_LABEL_SQL, since=since)
        today = [(budget, budget.spent(tx)) for budget in budgets]
        detail = Phrase(
            "{input} in ({cached} from the cache), {output} out",
            input=f"{total.input:,}",
            cached=f"{total.cache_read:,}",
            output=f"{total.output:,}",
        )
        text = lines(
            (bold(title), ": ", total.summary),
            detail if total.calls else thread_session_note(ctx),
            *((code(model), ": ", spent.summary) for model, spent in by_model.items()),
            *((_label(budget), ": ", budget.format_spent(spent)) for budget, spent in today),
        )
        data = asdict(total) | {"models": {model: asdict(spent) for model, spent in by_model.items()}}
        limits = {_json_key(budget): {"limit": budget.limit.model_dump(), **asdict(spent)} for budget, spent in today}
        return Reply(text, data | {"budgets": limits})

    return await ctx.services.db.read(read)


def _label(budget: Budget) -> Text:
    """Name a budget. A room's profile has budgets of its own, beside the gateway's."""
    return (budget.label, " (", code(budget.profile), ")") if budget.profile else budget.label


def _json_key(budget: Budget) -> str:
    key = budget.setting.removeprefix("budgets.")
    return f"{budget.profile}:{key}" if budget.profile else key
