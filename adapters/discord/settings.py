"""Discord's own settings. This module imports no SDK."""

from core.settings.platforms import PlatformSettings


class DiscordSettings(PlatformSettings):
    pass
