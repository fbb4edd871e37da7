"""The web page's own settings."""

from typing import ClassVar

from pydantic import Field

from core.settings.platforms import PlatformSettings


class WebSettings(PlatformSettings):
    """The `platforms.web` section."""

    user_id_pattern: ClassVar[str] = r"[\w-]+"
    display_defaults: ClassVar[dict[str, object]] = {"tool_progress": "all"}

    enabled: bool | None = None  # type: ignore[assignment]
    """Serve the web page with its chat. Unset: only while no other platform is set up."""
    host: str = "127.0.0.1"
    """The address that it listens on."""
    port: int = Field(default=9120, ge=1, le=65535)
    """The port that it listens on."""
    public_url: str = Field(
        default="", pattern=r"^(https?://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[^?#\s]*)?)?$"
    )
    """Where people open it, behind your TLS proxy, such as `https://talaria.example.com`. Unset: on loopback only."""
    reactions: bool = False
    """Mark a message as seen, done or failed."""

    @property
    def is_active(self) -> bool:
        return self.enabled is not False  # the loader turns None into False if another platform is on

    @property
    def url(self) -> str:
        """The page's address, for links."""
        if self.public_url:
            return self.public_url.rstrip("/") + "/"
        return f"http://{'[::1]' if self.host == '::1' else '127.0.0.1'}:{self.port}/"
