"""Slack's own settings. This module imports no SDK."""

from core.settings.platforms import PlatformSettings


class SlackSettings(PlatformSettings):
    pass
