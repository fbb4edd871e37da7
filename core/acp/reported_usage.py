"""Counts the usage that an agent reports, for one whose model calls use a key of its own and so are not counted."""

from dataclasses import astuple, replace

from core.models import catalogue, ledger
from core.models.budgets import BudgetWarnings, budgets_for, check_budgets
from core.models.messages import Usage
from core.models.model import ModelChoice
from core.models.providers import Endpoint
from core.runs.execution import Execution
from core.storage.sqlite import Tx


def usage_since(earlier: Usage, total: Usage) -> Usage:
    """Return the difference between two running totals. A count that has fallen was started again from zero."""
    pairs = zip(astuple(earlier)[:-1], astuple(total)[:-1], strict=True)
    counts = (now - before if now >= before else now for before, now in pairs)
    if total.dollars is None:
        return Usage(*counts)
    paid = earlier.dollars or 0
    return replace(Usage(*counts), dollars=total.dollars - paid if total.dollars >= paid else total.dollars)


async def charge(execution: Execution, agent: str, model: Endpoint, usage: Usage) -> None:
    """Record usage in the ledger. Without a reported cost, it has the prices of the profile's model."""
    if not (usage.input or usage.output or usage.dollars):
        return
    services, profile, payer = execution.services, execution.profile, execution.payer
    if usage.dollars is None:
        pricing = catalogue.get_pricing(model, profile.settings.prices.get(model.model))
        usage = replace(usage, dollars=pricing.cost_of(usage))

    def record(tx: Tx) -> None:
        ledger.record(tx, profile.name, payer, ModelChoice(agent, "acp"), usage)
        services.get(BudgetWarnings).check(tx, list(budgets_for(services.profile, profile, payer)))

    await execution.write(record)


async def require_budget(execution: Execution) -> None:
    """Raise `OverBudget` if any of the run's budgets is spent."""
    services = execution.services
    budgets = list(budgets_for(services.profile, execution.profile, execution.payer))
    smallest_paid_call = Usage(dollars=1e-9)  # a limit in dollars does not stop a call that is free
    await services.db.read(lambda tx: check_budgets(tx, budgets, smallest_paid_call, ""))
