"""Settings for the kanban board."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from core.settings.section import NameList, Section, section


class KanbanSection(Section):
    database_url: str = ""
    """A PostgreSQL address, to share the boards between machines. Unset: `kanban.db`. Set it in the default profile."""
    machine_name: str = ""
    """What this machine is called on a shared board. Unset: its host name. Set it in the default profile."""
    profiles: NameList = ()
    """The profiles whose cards this dispatcher takes. Unset: all that are in this home."""
    dispatch_in_gateway: bool = True
    """False: only `talaria dispatcher`, `kanban daemon` and `kanban dispatch` start work."""
    dispatch_interval_seconds: float = Field(default=60, ge=1)
    """The longest wait between the dispatcher's ticks. A change to the board starts one at once."""
    dispatch_stale_timeout_seconds: NonNegativeInt = 14400
    """An attempt this old that has been silent for an hour is stopped and queued again. 0: never."""
    failure_limit: PositiveInt = 2
    """Failed attempts after which a card is blocked."""
    retry_backoff_seconds: NonNegativeFloat = 5
    """The wait after a card's first failure. It doubles with each further one, up to five minutes."""
    max_in_progress: PositiveInt | None = None
    """Running cards per board, over all dispatchers. With `max_spawn` also unset: 8."""
    max_spawn: PositiveInt | None = None
    """The same limit as `max_in_progress`. The lower wins."""
    max_in_progress_per_profile: PositiveInt | None = None
    """Running cards per assignee on a board."""
    default_assignee: str = ""
    """The profile for cards that have no assignee, and steps that the decomposer cannot route."""
    orchestrator_profile: str = ""
    """The profile that summarises a decomposed card. Unset: the active profile."""
    auto_decompose: bool = True
    """The dispatcher splits cards in triage into steps."""
    auto_decompose_per_tick: PositiveInt = 3
    """Cards that it decomposes at once."""
    auto_promote_children: bool = True
    """False: the steps of a decomposed card wait for `kanban promote`."""
    auto_subscribe_on_create: bool = True
    """Notify a chat about the cards that were created in it."""
    worker_log_rotate_bytes: PositiveInt = 2 * 1024 * 1024
    """The size at which a card's log is rotated."""
    worker_log_backup_count: NonNegativeInt = 1
    """Rotated logs to keep for each card."""

    @property
    def running_limit(self) -> int:
        return min(filter(None, (self.max_in_progress, self.max_spawn)), default=8)


class BoardSettings(Section):
    kanban: KanbanSection = section(KanbanSection)
