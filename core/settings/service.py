"""The running process."""

from typing import Annotated, Literal

from pydantic import NonNegativeInt, PositiveFloat

from core.settings.section import Section, Word, section


class Logging(Section):
    level: Annotated[Literal["debug", "info", "warning", "error", "critical"], Word] = "info"
    """The least important kind of line to log."""
    max_size_mb: PositiveFloat = 5
    """The size at which the log is rotated."""
    backup_count: NonNegativeInt = 3
    """Rotated logs to keep."""


class ServiceSettings(Section):
    logging: Logging = section()
