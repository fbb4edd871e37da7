"""Settings for subagents, goals and scheduled jobs."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from core.settings.models import ModelConfig
from core.settings.section import Section, section

MIN_CHILD_TIMEOUT = 30


class DelegationSection(ModelConfig):
    model: str = ""
    """The model that subagents run on. Unset: their parent's."""
    max_concurrent_children: PositiveInt = 3
    """Subagents of one call that run at once. The rest queue."""
    max_async_children: NonNegativeInt | None = None
    """Background batches per person. Further ones run in the foreground. Unset: `max_concurrent_children`."""
    max_spawn_depth: NonNegativeInt = 1
    """0: no delegation. 1: subagents cannot delegate. 2: they can, but theirs cannot."""
    orchestrator_enabled: bool = True
    """False: no subagent delegates, and neither tasks nor triage cards are split automatically."""
    max_iterations: PositiveInt = 50
    """Model calls for each subagent."""
    child_timeout_seconds: NonNegativeFloat = 0
    """Seconds that a subagent may take, at least 30. 0: no limit."""
    orphan_timeout: PositiveFloat = 300
    """Seconds after which the gateway stops the subagents of a process that has died."""
    subagent_auto_approve: bool = False
    """Run subagents' flagged commands without asking. `approvals.deny` still holds."""
    inherit_mcp_toolsets: bool = True
    """A subagent with narrowed toolsets keeps its parent's MCP tools."""
    max_summary_chars: PositiveInt = 24_000
    """A longer summary is truncated, and saved in full to a file in the workspace."""

    @property
    def background_limit(self) -> int:
        return self.max_concurrent_children if self.max_async_children is None else self.max_async_children

    @property
    def child_timeout(self) -> float | None:
        return max(self.child_timeout_seconds, MIN_CHILD_TIMEOUT) if self.child_timeout_seconds else None

    @property
    def overrides_model(self) -> bool:
        return bool(self.model or self.base_url or self.api_key or self.key_env or self.api_mode) or (
            self.provider not in ("", "auto")
        )


class GoalsSection(Section):
    max_turns: PositiveInt = 20
    """Answers that `/goal` may give before it pauses."""


class CronSection(Section):
    wrap_response: bool = True
    """Name the job above its message."""
    mirror_delivery: bool = False
    """Copy a job's message into the history of the chat that gets it."""
    max_parallel_jobs: NonNegativeInt = 50
    """Jobs that run at once; the rest wait. 0: no limit."""
    output_retention: NonNegativeInt = 50
    """Runs of each job whose history and delivered output are kept. 0: all."""
    timeout: NonNegativeFloat = 600
    """Seconds that a job may be idle, or its script may run. 0: no limit."""


class DelegationSettings(Section):
    delegation: DelegationSection = section(DelegationSection)
    goals: GoalsSection = section(GoalsSection)
    cron: CronSection = section(CronSection)
