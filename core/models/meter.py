"""Checks each model call against the budgets before it is sent, and records its cost even if it fails."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from core.models import accounts, catalogue, ledger, tokens
from core.models.answer_builder import AnswerBuilder
from core.models.budgets import Budget, BudgetWarnings, budgets_for, check_budgets
from core.models.messages import Usage
from core.models.model import ModelChoice, Payer
from core.models.providers import Endpoint
from core.services import Services
from core.settings.profiles import Profile
from core.storage.sqlite import Tx


class Reservation(NamedTuple):
    """A prompt's estimated cost, which counts towards the budgets until the real cost is known."""

    budgets: list[Budget]
    prompt: Usage
    at: float


class UsageMeter:
    """Prices the calls to one endpoint, checks them against the budgets and records them in the ledger."""

    def __init__(self, services: Services, profile: Profile, endpoint: Endpoint) -> None:
        self._services, self._profile, self._endpoint = services, profile, endpoint
        self._choice = ModelChoice(endpoint.model, endpoint.provider)

    @cached_property
    def pricing(self) -> catalogue.Pricing:
        return catalogue.get_pricing(self._endpoint, self._profile.settings.prices.get(self._endpoint.model))

    async def reserve(self, payer: Payer, estimate_prompt: Callable[[], int]) -> Reservation | None:
        """Check the budgets and reserve the prompt's estimated cost. Returns None if no budget applies.

        Reserving stops parallel calls from all passing the same check.
        """
        budgets = list(budgets_for(self._services.profile, self._profile, payer))
        if not budgets:
            return None
        reservation = Reservation(budgets, self._with_price(Usage(estimate_prompt())), time.time())

        def check_and_reserve(tx: Tx) -> None:
            check_budgets(tx, budgets, reservation.prompt, self._choice.model)
            accounts.add(tx, self._profile.name, payer, reservation.prompt, reservation.at)

        await self._services.db.write(check_and_reserve)
        return reservation

    def charge(
        self, reservation: Reservation | None, payer: Payer, builder: AnswerBuilder, estimate_prompt: Callable[[], int]
    ) -> Usage:
        """Replace the reservation with the call's real usage, and return that usage.

        Whatever the provider did not report, as when a stream is cut off, is estimated.
        """
        usage = builder.usage or Usage()
        if builder.accepted:
            estimate = math.ceil(builder.output_bytes / tokens.BYTES_PER_TOKEN)
            output = usage.output if usage.output and builder.complete else max(usage.output, estimate)
            usage = replace(usage, input=usage.input or estimate_prompt(), output=output)
        usage = self._with_price(usage)

        def record(tx: Tx) -> None:
            if usage.input:
                ledger.record(tx, self._profile.name, payer, self._choice, usage)
            if reservation:
                refund = Usage(-reservation.prompt.input, dollars=-(reservation.prompt.dollars or 0))
                accounts.add(tx, self._profile.name, payer, refund, reservation.at)
                self._services.get(BudgetWarnings).check(tx, reservation.budgets)

        if reservation or usage.input:
            self._services.tasks.start_write(self._services.db, record)
        return usage

    def _with_price(self, usage: Usage) -> Usage:
        return usage if usage.dollars is not None else replace(usage, dollars=self.pricing.cost_of(usage))
