"""Matrix's own settings. This module imports no SDK."""

import re
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from core.settings.platforms import PlatformSettings
from core.settings.section import Keyword, as_list


class MatrixSettings(PlatformSettings):
    """The `platforms.matrix` section."""

    display_defaults: ClassVar[dict[str, object]] = {"tool_progress": "off"}
    user_id_pattern: ClassVar[str] = r"@[^:\s]+:\S+"

    base_url: str = ""
    """The homeserver's address, such as `https://matrix.example.org`. Also `MATRIX_HOMESERVER`."""
    user_id: str = ""
    """The bot's id, such as `@talaria:example.org`, for signing in with a password."""
    password: str = ""
    """The bot's password, used if there is no token. Keep it in `.env`, as `MATRIX_PASSWORD`."""
    device_id: str = ""
    """The device to sign in as with the password. Unset: a new one, which is then kept."""
    e2ee_mode: Annotated[Literal["off", "optional", "required"] | None, Keyword] = None
    """`off` keeps the bot out of encrypted rooms. `optional` does so only while the `matrix` extra is missing."""
    encryption: bool = True
    """Without `e2ee_mode`, true means `required` and false means `off`."""
    recovery_key: str = ""
    """Lets the bot verify its device, if another client set up its account's cross-signing. Keep it in `.env`."""
    auto_thread: bool = True
    """Answer a message in a room in a thread under it."""
    dm_auto_thread: bool = False
    """Do so in private chats too."""
    dm_mention_threads: bool = False
    """In private chats, do so for a message that mentions the bot."""
    process_notices: bool = False
    """Treat an `m.notice` as a person's message, and not as a bot's."""
    ignore_user_patterns: Annotated[tuple[re.Pattern[str], ...], BeforeValidator(as_list)] = ()
    """Regular expressions for the ids of users to ignore, such as a bridge's."""
    max_message_length: Annotated[int, Field(ge=500, le=65_535)] = 16_000
    """The most characters in one message."""
    max_media_bytes: PositiveInt = 100 * 2**20
    """The largest file that the bot downloads."""
    messages_per_second: PositiveFloat = 0.2
    """The rate at which the homeserver lets the bot send events. The default is Synapse's."""
    message_burst: PositiveInt = 10
    """How many events the homeserver lets it send at once."""

    @property
    def is_active(self) -> bool:
        return self.enabled and bool(self.token or self.password)

    @property
    def encryption_mode(self) -> str:
        return self.e2ee_mode or ("required" if self.encryption else "off")

    def ignores(self, user: str) -> bool:
        return any(pattern.search(user) for pattern in self.ignore_user_patterns)
