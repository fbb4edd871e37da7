"""The agent's loop, context and tools."""

from pydantic import PositiveInt

from core.settings.section import Section, section


class Agent(Section):
    max_turns: PositiveInt = 90
    """Model calls in one turn."""
    api_max_retries: PositiveInt = 3
    """Tries for each model call."""
    reasoning_effort: str = ""
    """How hard the model thinks. Unset: the provider's choice."""
    clarify_timeout: PositiveInt = 3600
    """Seconds to wait for the answer to a question."""
    system_prompt: str = ""
    """Extra instructions."""


class AgentSettings(Section):
    agent: Agent = section()
    timezone: str = ""
    """An IANA name, for schedules and resets. Unset: the host's."""
