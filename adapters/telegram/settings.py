"""Telegram's own settings. This module imports no SDK."""

from typing import ClassVar

from pydantic import Field

from core.settings.platforms import PlatformSettings


class TelegramSettings(PlatformSettings):
    """The `platforms.telegram` section."""

    user_id_pattern: ClassVar[str] = "-?[0-9]+"

    reactions: bool = False
    """Mark a message as seen, done or failed."""
    thread_require_mention: bool = True
    """Need a mention even in a topic where the bot has spoken. Unlike a thread, a topic is a lasting room."""
    base_url: str = "https://api.telegram.org/bot"
    """The Bot API server. The token is appended."""
    base_file_url: str = ""
    """Where that server keeps files. Unset: `base_url` with `/file/bot` for its `/bot`."""
    local_mode: bool = False
    """Read received files from this machine's disk, for a Bot API server that runs with `--local`."""
    webhook_url: str = ""
    """The public HTTPS address at which Telegram delivers updates. Unset: Talaria polls."""
    webhook_host: str = "127.0.0.1"
    """The address that the webhook listens on, behind your TLS proxy."""
    webhook_port: int = Field(default=8443, ge=1, le=65535)
    """The port that the webhook listens on."""
    webhook_secret: str = Field(default="", pattern=r"^[A-Za-z0-9_-]{0,256}$")
    """Proves that a delivery is Telegram's. Unset: one is derived from the token."""
