"""Settings for an outside coding agent, which works a profile's cards."""

from typing import Annotated, Literal

from pydantic import PositiveFloat, StringConstraints

from core.settings.section import Keyword, OneOrMany, Section, section

VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class CodingAgentSettings(Section):
    acp_command: str = ""
    """The program that works this profile's cards, such as `opencode`. It must speak the Agent Client Protocol."""
    acp_args: Annotated[tuple[str, ...], OneOrMany] = ()
    """Its arguments. Unset: `acp` for `opencode`, and otherwise none."""
    acp_env: dict[VariableName, str] = section()
    """More variables for it. They cannot hold secrets: use `credentials` for those."""
    acp_approvals: Annotated[Literal["auto", "all", "risky"], Keyword] = "auto"
    """Which of its requests for permission go to an admin. `auto`: `risky` for a known agent, and otherwise `all`."""
    acp_timeout: PositiveFloat = 14400
    """The most seconds that it may work on a card without a break."""
