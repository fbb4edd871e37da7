"""What a session has cost, and how much of each budget is left."""

from dataclasses import asdict

from core.chat import sessions
from core.chat.vocabulary import Role
from core.commands.command import CommandContext, Reply, command
from core.models import ledger
from core.models.budgets import Budget, budgets_for
from core.models.ledger import Spent
from core.models.model import Payer
from core.storage.sqlite import Tx
from core.text import Phrase, Text, bold, code, joined, lines


@command("usage", role=Role.MEMBER)
async def usage(ctx: CommandContext) -> Reply:
    """Show this session's tokens and cost, including advisers and subagents. The terminal shows today's."""
    profile = ctx.services.profile
    budgets = list(budgets_for(profile, profile, Payer(ctx.caller.id)))

    def read(tx: Tx) -> Reply:
        if ctx.visit:
            session = sessions.current(tx, ctx.visit.conversation)
            title, total = Phrase("This session"), ledger.spent(tx, session=session)
            by_model = ledger.spent_by(tx, ledger.MODEL, session=session)
        else:
            since = ledger.midnight(profile.settings.timezone)
            title, total = Phrase("Today"), ledger.spent(tx, since=since)
            by_model = ledger.spent_by(tx, ledger.MODEL, since=since)
        today = [(budget, ledger.spent(tx, **budget.scope)) for budget in budgets]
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
            *(_standing(budget, spent) for budget, spent in today),
        )
        data = asdict(total) | {"models": {model: asdict(spent) for model, spent in by_model.items()}}
        limits = {b.key: {"limit": b.limit.model_dump(), "tokens": s.tokens, "dollars": s.dollars} for b, s in today}
        return Reply(text, data | {"budgets": limits})

    return await ctx.services.db.read(read)


def _standing(budget: Budget, spent: Spent) -> Text:
    limit, parts = budget.limit, []
    if limit.tokens is not None:
        parts.append(Phrase("{spent} of {limit} tokens", spent=f"{spent.tokens:,}", limit=f"{limit.tokens:,}"))
    if limit.dollars is not None:
        parts.append(Phrase("{spent} of {limit}", spent=ledger.money(spent.dollars), limit=ledger.money(limit.dollars)))
    whose = Phrase("Everyone's budget today") if budget.key == "daily" else Phrase("Your budget today")
    return whose, ": ", joined(", ", parts)
