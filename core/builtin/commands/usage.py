"""The `/usage` command, which shows what a session has cost and how much of each budget is spent."""

from dataclasses import asdict

from core.base.text import Phrase, Text, bold, code, join_text, lines
from core.commands.command import CommandContext, Reply, command
from core.models import ledger
from core.models.budgets import Budget, budgets_for
from core.models.ledger import Spending
from core.models.model import Payer
from core.platforms.types import Role
from core.sessions import sessions
from core.storage.sqlite import Tx


@command("usage", role=Role.MEMBER)
async def usage(ctx: CommandContext) -> Reply:
    """Show this session's tokens and cost, including advisers and subagents. The terminal shows today's."""
    profile = ctx.services.profile
    budgets = list(budgets_for(profile, profile, Payer(ctx.caller.id)))

    def read(tx: Tx) -> Reply:
        if ctx.inbox_event:
            session = sessions.current(tx, ctx.inbox_event.conversation)
            title, total = Phrase("This session"), ledger.total_spending(tx, session=session)
            by_model = ledger.spending_by(tx, ledger.MODEL_LABEL_SQL, session=session)
        else:
            since = ledger.midnight(profile.settings.timezone)
            title, total = Phrase("Today"), ledger.total_spending(tx, since=since)
            by_model = ledger.spending_by(tx, ledger.MODEL_LABEL_SQL, since=since)
        today = [(budget, ledger.total_spending(tx, **budget.scope)) for budget in budgets]
        detail = Phrase(
            "{input} in ({cached} from the cache), {output} out",
            input=f"{total.input:,}",
            cached=f"{total.cache_read:,}",
            output=f"{total.output:,}",
        )
        text = lines(
            (bold(title), ": ", total.summary),
            detail if total.calls else None,
            *((code(model), ": ", spent.summary) for model, spent in by_model.items()),
            *(_format_budget(budget, spent) for budget, spent in today),
        )
        data = asdict(total) | {"models": {model: asdict(spent) for model, spent in by_model.items()}}
        limits = {
            budget.key: {"limit": budget.limit.model_dump(), "tokens": spent.tokens, "dollars": spent.dollars}
            for budget, spent in today
        }
        return Reply(text, data | {"budgets": limits})

    return await ctx.services.db.read(read)


def _format_budget(budget: Budget, spent: Spending) -> Text:
    limit, parts = budget.limit, []
    if limit.tokens is not None:
        parts.append(Phrase("{spent} of {limit} tokens", spent=f"{spent.tokens:,}", limit=f"{limit.tokens:,}"))
    if limit.dollars is not None:
        parts.append(
            Phrase(
                "{spent} of {limit}",
                spent=ledger.format_dollars(spent.dollars),
                limit=ledger.format_dollars(limit.dollars),
            )
        )
    label = Phrase("Everyone's budget today") if budget.key == "daily" else Phrase("Your budget today")
    return label, ": ", join_text(", ", parts)
