"""Checks each model call against the budgets before it is sent, and records its cost even if it fails."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from core.base.text import code
from core.models import catalogue, ledger, tokens
from core.models.answer_builder import AnswerBuilder
from core.models.messages import Usage
from core.models.model import ModelChoice, ModelRequest, OverBudget, OverRunBudget, Payer
from core.models.providers import Endpoint
from core.services import Services
from core.settings.models import BudgetLimit
from core.settings.profiles import Profile
from core.storage.sqlite import Tx


@dataclass(frozen=True)
class Budget:
    """One limit from the `budgets` settings, and the calls that count towards it."""

    key: str
    limit: BudgetLimit
    scope: Mapping[str, Any]  # keyword arguments for `ledger.total_spending`

    @property
    def error_type(self) -> type[OverBudget]:
        return OverRunBudget if "run" in self.scope else OverBudget


def budgets_for(process_profile: Profile, profile: Profile, payer: Payer) -> Iterator[Budget]:
    """Yield the budgets that apply to a call made as `profile`.

    The budgets of the profile that the process runs as cover all its work. Another profile's budgets cover only the
    work done as that profile.
    """
    for owner in {process_profile.name: process_profile, profile.name: profile}.values():
        limits = owner.settings.budgets
        if payer.run is not None:
            run = {"session": payer.session, "run": payer.run}
            if _is_set(limits.per_run):
                yield Budget("per_run", limits.per_run, run)
            if not payer.attended and owner is profile:
                yield Budget("unattended", limits.unattended, run)
        for key, limit, scope in (
            ("per_user_daily", limits.per_user_daily, {"person": payer.person}),
            ("daily", limits.daily, {}),
        ):
            if _is_set(limit):
                profile_scope = {} if owner.name == process_profile.name else {"profile": owner.name}
                yield Budget(key, limit, {"since": ledger.midnight(owner.settings.timezone), **scope, **profile_scope})


def _is_set(limit: BudgetLimit) -> bool:
    return limit.tokens is not None or limit.dollars is not None


def check_budgets(tx: Tx, budgets: list[Budget], prompt: Usage, model: str) -> None:
    """Raise `OverBudget` if sending this prompt would reach any budget's limit."""
    for budget in budgets:
        spent = ledger.total_spending(tx, **budget.scope)
        limit, key = budget.limit, code(f"budgets.{budget.key}")
        if limit.tokens is not None and spent.tokens + prompt.input >= limit.tokens:
            raise budget.error_type(
                "Stopped by {key}: {spent} of {limit} tokens are spent, which leaves too few for another call.",
                key=key,
                spent=f"{spent.tokens:,}",
                limit=f"{limit.tokens:,}",
            )
        if limit.dollars is not None and prompt.dollars is None:
            raise OverBudget(
                "{key} is in dollars, but the price of {model} is not known. Add it under {prices}.",
                key=key,
                model=code(model),
                prices=code("prices"),
            )
        if limit.dollars is not None and prompt.dollars and spent.dollars + prompt.dollars >= limit.dollars:
            raise budget.error_type(
                "Stopped by {key}: {spent} of {limit} is spent, which leaves too little for another call.",
                key=key,
                spent=ledger.format_dollars(spent.dollars),
                limit=ledger.format_dollars(limit.dollars),
            )


class UsageMeter:
    """Prices the calls to one endpoint, checks them against the budgets and records them in the ledger."""

    def __init__(self, services: Services, profile: Profile, endpoint: Endpoint) -> None:
        self._services, self._profile, self._endpoint = services, profile, endpoint
        self._choice = ModelChoice(endpoint.model, endpoint.provider)

    @cached_property
    def pricing(self) -> catalogue.Pricing:
        return catalogue.get_pricing(self._endpoint, self._profile.settings.prices.get(self._endpoint.model))

    async def reserve(self, request: ModelRequest) -> int | None:
        """Check the budgets and record the prompt's estimated cost.

        Returns the ledger entry's id, or None if no budget applies. Recording in advance stops parallel calls from all
        passing the same check.
        """
        budgets = list(budgets_for(self._services.profile, self._profile, request.payer))
        if not budgets:
            return None
        prompt = self._with_price(Usage(tokens.estimate_request(request)))
        return await self._services.db.write(partial(self._check_and_record, budgets, request.payer, prompt))

    def charge(self, reservation: int | None, request: ModelRequest, builder: AnswerBuilder) -> Usage:
        """Replace the reservation with the call's real usage, and return that usage.

        Whatever the provider did not report, as when a stream is cut off, is estimated.
        """
        usage = builder.usage or Usage()
        if builder.accepted:
            estimate = math.ceil(builder.output_bytes / tokens.BYTES_PER_TOKEN)
            output = usage.output if usage.output and builder.complete else max(usage.output, estimate)
            usage = replace(usage, input=usage.input or tokens.estimate_request(request), output=output)
        usage = self._with_price(usage)

        def record(tx: Tx) -> None:
            if reservation:
                ledger.delete(tx, reservation)
            if usage.input:
                ledger.record(tx, self._profile.name, request.payer, self._choice, usage)

        if reservation or usage.input:
            self._services.tasks.start_write(self._services.db, record)
        return usage

    def _with_price(self, usage: Usage) -> Usage:
        return usage if usage.dollars is not None else replace(usage, dollars=self.pricing.cost_of(usage))

    def _check_and_record(self, budgets: list[Budget], payer: Payer, prompt: Usage, tx: Tx) -> int:
        check_budgets(tx, budgets, prompt, self._choice.model)
        return ledger.record(tx, self._profile.name, payer, self._choice, prompt)
