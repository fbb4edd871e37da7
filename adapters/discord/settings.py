"""Discord's own settings. This module imports no SDK."""

from typing import ClassVar

from core.settings.platforms import PlatformSettings
from core.settings.section import NameList


class DiscordSettings(PlatformSettings):
    """The `platforms.discord` section."""

    display_defaults: ClassVar[dict[str, object]] = {"tool_progress": "all"}
    user_id_pattern: ClassVar[str] = "[0-9]+"

    auto_thread: bool = True
    """Answer a mention in a new thread."""
    no_thread_channels: NameList = ()
    """Channels in which a mention opens no thread."""
    base_url: str = "https://discord.com/api/v10"
    """Where Discord's API is."""
