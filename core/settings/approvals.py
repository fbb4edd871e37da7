"""Settings for what needs an admin's approval."""

from typing import Annotated, Literal

from pydantic import PositiveInt

from core.settings.section import Keyword, OneOrMany, Section, section

Patterns = Annotated[tuple[str, ...], OneOrMany]


class ApprovalsSection(Section):
    mode: Annotated[Literal["manual", "smart", "off"], Keyword] = "manual"
    """`manual` asks about every flagged command, `smart` lets a model approve the low-risk ones, `off` never asks."""
    timeout: PositiveInt = 1800
    """Seconds until a request expires and nothing runs."""
    cron_mode: Annotated[Literal["ask", "deny", "approve"], Keyword] = "ask"
    """What a scheduled job does with a flagged command. `ask` asks in the job's chat."""
    deny: Patterns = ()
    """Globs, in any case, for commands that are refused in every mode."""
    destructive_slash_confirm: bool = True
    """Confirm `/new` and `/undo`."""


class ApprovalSettings(Section):
    approvals: ApprovalsSection = section(ApprovalsSection)
    command_allowlist: Patterns = ()
    """Globs for single commands, or for MCP tools' names, that an admin's runs may use as if approved."""
