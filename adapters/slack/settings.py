"""Slack's own settings. This module imports no SDK."""

from typing import ClassVar

from core.settings.platforms import PlatformSettings


class SlackSettings(PlatformSettings):
    """The `platforms.slack` section."""

    display_defaults: ClassVar[dict[str, object]] = {"tool_progress": "off"}
    user_id_pattern: ClassVar[str] = "[UWB][A-Z0-9]+"

    app_token: str = ""
    """The app-level token that opens the socket. Keep it in `.env`, as `SLACK_APP_TOKEN`."""
    base_url: str = "https://slack.com/api/"
    """Where the Web API is."""
    reply_in_thread: bool = True
    """Answer a message in a channel in a thread under it."""
    allow_external_users: bool = False
    """Hear people from other workspaces in shared channels, even if `allow_from` does not name them."""
