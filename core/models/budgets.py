"""The budgets that apply to a model call, and what people are told when one is nearly or fully spent."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from core.base.text import Phrase, Text, code, join_text
from core.models import accounts, ledger
from core.models.accounts import Total
from core.models.errors import OverBudget, OverRunBudget
from core.models.messages import Usage
from core.models.model import Payer
from core.platforms.audience import Audience
from core.services import Services
from core.settings.effective import effective_settings
from core.settings.models import BudgetLimit
from core.settings.profiles import Profile
from core.settings.root import Settings
from core.storage.sqlite import Tx

WARNING_SHARE = 0.8


class Day(NamedTuple):
    """Today, in a time zone."""

    start: float
    end: float
    timezone: str

    @staticmethod
    def today(timezone: str) -> "Day":
        return Day(ledger.midnight(timezone), ledger.midnight(timezone, days_ago=-1), timezone)

    def format_end(self) -> str:
        zone = ZoneInfo(self.timezone) if self.timezone else None
        return datetime.fromtimestamp(self.end).astimezone(zone).strftime("%Y-%m-%d %H:%M %Z")


class Budget(NamedTuple):
    """One limit from the settings, and the calls that count towards it."""

    setting: str  # such as `budgets.daily`
    limit: BudgetLimit
    account: str
    label: Text = ""  # its name for the person who spends it
    holder: str = ""  # the person's id, if each person has such a budget
    day: Day | None = None  # None for a run's budget, which never resets
    profile: str | None = None  # set if only the work done as this profile counts

    def spent(self, tx: Tx) -> Total:
        if self.day is None:
            return accounts.total(tx, self.account)
        return accounts.total(tx, self.account, since=self.day.start, until=self.day.end, profile=self.profile)

    def is_reached(self, total: Total, share: float = 1) -> bool:
        tokens, dollars = self.limit.tokens, self.limit.dollars
        over_in_tokens = tokens is not None and total.tokens >= tokens * share
        over_in_dollars = dollars is not None and total.dollars > 0 and total.dollars >= dollars * share
        return over_in_tokens or over_in_dollars

    def format_spent(self, spent: Total) -> Text:
        """Return text such as `1,200 of 5,000 tokens, $0.40 of $2.00`."""
        parts = []
        if (tokens := self.limit.tokens) is not None:
            parts.append(Phrase("{spent} of {limit} tokens", spent=f"{spent.tokens:,}", limit=f"{tokens:,}"))
        if (dollars := self.limit.dollars) is not None:
            amounts = {"spent": ledger.format_dollars(spent.dollars), "limit": ledger.format_dollars(dollars)}
            parts.append(Phrase("{spent} of {limit}", **amounts))
        return join_text(", ", parts)


def budgets_for(process_profile: Profile, profile: Profile, payer: Payer) -> Iterator[Budget]:
    """Yield the budgets that apply to a call made as `profile`.

    The budgets of the profile that the process runs as cover all its work. Another profile's budgets cover only the
    work done as that profile.
    """
    for owner in {process_profile.name: process_profile, profile.name: profile}.values():
        limits, budgets = owner.settings.budgets, []
        if payer.run is not None:
            budgets.append(Budget("budgets.per_run", limits.per_run, accounts.of_run(payer)))
            if not payer.attended and owner is profile:
                budgets.append(Budget("budgets.unattended", limits.unattended, accounts.of_run(payer)))
        budgets += _daily_budgets(owner.settings, payer, None if owner.name == process_profile.name else owner.name)
        yield from (budget for budget in budgets if budget.limit.tokens is not None or budget.limit.dollars is not None)


def _daily_budgets(settings: Settings, payer: Payer, profile: str | None) -> Iterator[Budget]:
    limits, day = settings.budgets, Day.today(settings.timezone)

    def daily(setting: str, limit: BudgetLimit, account: str, label: Text, holder: str = "") -> Budget:
        return Budget(setting, limit, account, label, holder, day, profile)

    own = (accounts.of_person(payer.person), Phrase("Your budget today"), payer.person)
    effective = effective_settings(settings, payer.person, payer.audience or Audience.person(payer.person))
    if effective.person_budget:
        yield daily(f"people.{payer.person}.budget", effective.person_budget, *own)
    else:
        yield daily("budgets.per_user_daily", limits.per_user_daily, *own)
        if not payer.is_admin:
            yield daily("budgets.per_member_daily", limits.per_member_daily, *own)
    for room, limit in effective.room_budgets:
        yield daily(f"rooms.{room.id}.budget", limit, accounts.of_audience(room), Phrase("This room's budget today"))
    if payer.uses_shared_budget:
        yield daily("budgets.shared_daily", limits.shared_daily, accounts.SHARED, Phrase("The shared budget today"))
    yield daily("budgets.daily", limits.daily, accounts.EVERYONE, Phrase("Everyone's budget today"))


def check_budgets(tx: Tx, budgets: list[Budget], prompt: Usage, model: str) -> None:
    """Raise `OverBudget` if sending this prompt would reach any budget's limit."""
    for budget in budgets:
        if budget.limit.dollars is not None and prompt.dollars is None:
            raise OverBudget(
                "{key} is in dollars, but the price of {model} is not known. Add it under {prices}.",
                key=code(budget.setting),
                model=code(model),
                prices=code("prices"),
            )
        spent = budget.spent(tx)
        dollars = spent.dollars + prompt.dollars if prompt.dollars else 0  # a free model is not stopped by dollars
        if budget.is_reached(Total(spent.tokens + prompt.input, dollars)):
            raise _refusal(budget, spent)


def _refusal(budget: Budget, spent: Total) -> OverBudget:
    amounts, key = budget.format_spent(spent), code(budget.setting)
    if budget.day is None:
        return OverRunBudget(
            "Stopped, because this task has too little of its budget left: it has used {spent}. "
            "An admin can raise {key}.",
            spent=amounts,
            key=key,
        )
    return OverBudget(
        "Stopped, because too little of a daily budget is left. {budget}: {spent} used. "
        "It resets at {time}, or an admin can raise {key}.",
        budget=budget.label,
        spent=amounts,
        time=budget.day.format_end(),
        key=key,
    )


class BudgetWarnings:
    """Warns the admins of each daily budget that is nearly spent, once for each day and limit."""

    def __init__(self, services: Services) -> None:
        # Set by a process that executes runs. Any other leaves the warning to the next call that such a process makes.
        self.tell_admins: Callable[[Tx, Text], object] | None = None

    def check(self, tx: Tx, budgets: list[Budget]) -> None:
        if self.tell_admins is None:
            return
        for budget in budgets:
            if budget.day is None or not budget.is_reached(spent := budget.spent(tx), WARNING_SHARE):
                continue
            name = f"{budget.setting} {budget.holder} {budget.profile} {budget.limit.tokens} {budget.limit.dollars}"
            if accounts.note_warning(tx, budget.day.start, name):
                warning = Phrase(
                    "A daily budget is at least {percent}% spent: {budget}, with {spent} used. It resets at {time}.",
                    percent=round(WARNING_SHARE * 100),
                    budget=(code(budget.setting), f" ({budget.holder})" if budget.holder else ""),
                    spent=budget.format_spent(spent),
                    time=budget.day.format_end(),
                )
                self.tell_admins(tx, warning)
