"""Settings for logging, monitoring and plugins."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from core.settings.section import Keyword, OneOrMany, Section, section


class LoggingSection(Section):
    level: Annotated[Literal["debug", "info", "warning", "error", "critical"], Keyword] = "info"
    """The lowest level to log."""
    max_size_mb: PositiveFloat = 5
    """The size at which the log is rotated."""
    backup_count: NonNegativeInt = 3
    """Rotated logs to keep. At least one is always kept."""


class MonitoringSection(Section):
    port: int | None = Field(default=None, ge=1, le=65535)
    """Serve `/healthz` and `/metrics` on this port of 127.0.0.1. Unset: nothing listens."""


class PluginsSection(Section):
    load: Annotated[tuple[str, ...], OneOrMany] = ()
    """The installed plugins to load. Their code runs with all of Talaria's rights."""


class ServiceSettings(Section):
    logging: LoggingSection = section(LoggingSection)
    monitoring: MonitoringSection = section(MonitoringSection)
    plugins: PluginsSection = section(PluginsSection)
