"""Reads, saves and shows the values that commands put in the settings."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from core.base.errors import UsageError, UserError
from core.base.text import Phrase, Text, code, join_text
from core.commands.command import CommandContext
from core.commands.grammar import did_you_mean
from core.models.ledger import format_dollars
from core.settings.profiles import Profile
from core.tools import toolset_names

if TYPE_CHECKING:
    from core.settings.models import BudgetLimit


def parse_toolsets(profile: Profile, typed: str, ignored: tuple[str, ...] = ()) -> list[str]:
    """Split toolset names at spaces and commas. Raises `UserError` for an unknown one."""
    names = typed.replace(",", " ").split()
    for name in names:
        if not toolset_names.expand(profile, [name]) and name.lower() not in ignored:
            if name.lower() in toolset_names.ONLY_IN_HERMES:
                raise UserError("{name} is a Hermes toolset that Talaria does not have.", name=name)
            hint = did_you_mean(name, sorted(toolset_names.expand(profile, ["all"])))
            raise UsageError("There is no toolset {name}.{hint}", name=name, hint=hint)
    return names


def parse_toolsets_or_none(profile: Profile, typed: str) -> list[str]:
    return [] if typed.lower() == "none" else parse_toolsets(profile, typed)


def parse_budget(typed: str) -> dict[str, float]:
    """Parse a number of tokens, or of dollars after `$`."""
    if re.fullmatch(r"\d{1,15}|\d{1,3}(,\d{3}){1,4}", typed):
        return {"tokens": int(typed.replace(",", ""))}
    if re.fullmatch(r"\$\d{1,9}(\.\d+)?", typed):
        return {"dollars": float(typed[1:])}
    raise UsageError("A budget is a number of tokens, such as 2000000, or of dollars, such as $5.")


def format_budget(budget: BudgetLimit) -> Text:
    tokens = Phrase("{count} tokens", count=f"{budget.tokens:,}") if budget.tokens is not None else ""
    dollars = format_dollars(budget.dollars) if budget.dollars is not None else ""
    return Phrase("{amount} a day", amount=join_text(", ", filter(None, (tokens, dollars))))


def require_platform(ctx: CommandContext, name: str) -> str:
    known = ctx.services.profile.settings.platforms
    if name.lower() not in known:
        raise UserError("There is no platform {name}. The platforms are: {known}.", name=name, known=", ".join(known))
    return name.lower()


def parse_id(ctx: CommandContext, typed: str) -> str:
    """Return a room's or a person's id as `PLATFORM:ID`. In a chat, the platform may be left out."""
    platform, colon, rest = typed.partition(":")
    if ctx.inbox_event and not (colon and typed[0].isalpha()):  # `@ana:example.org` is an id with no platform
        platform, rest = ctx.inbox_event.to.platform, typed
    if not rest:
        raise UsageError("Give a platform and an id, such as {example}.", example=code("slack:C042"))
    return f"{require_platform(ctx, platform)}:{rest}"


def save(ctx: CommandContext, section: str, name: str, values: dict[str, object]) -> None:
    """Set keys of one entry under `rooms` or `people` in the gateway's own settings. None removes a key."""
    if "${" in str(values):
        raise UserError("That value cannot be saved: the settings would read {text} as a variable.", text=code("${…}"))
    changes: dict[str | tuple[str, ...], object] = {(section, name, key): value for key, value in values.items()}
    ctx.services.profiles.edit(ctx.services.profile.name, changes)
