"""Settings that every platform has. Each adapter adds its own in a subclass."""

import re
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, NonNegativeInt

from core.settings.section import Keyword, NameList, OneOrMany, Section, section

UnauthorizedDmBehavior = Annotated[Literal["pair", "ignore"] | None, Keyword]
_CaseInsensitivePattern = Annotated[
    re.Pattern[str], AfterValidator(lambda compiled: re.compile(compiled.pattern, re.IGNORECASE))
]


class HomeChannel(Section):
    chat_id: str
    """The chat that gets cron results and notices."""
    name: str = ""
    """What `talaria status` calls it."""
    thread_id: str = ""
    """A thread or topic in it."""


class ChannelOverride(Section):
    model: str = ""
    """The model there."""
    provider: str = ""
    """Its provider."""
    system_prompt: str = ""
    """Further instructions."""


class PlatformSettings(Section):
    display_defaults: ClassVar[dict[str, object]] = {}
    user_id_pattern: ClassVar[str] = ".+"
    _data_folder: Path

    enabled: bool = True
    """False keeps the platform off even though its token is set."""
    token: str = ""
    """The bot's token. Keep it in `.env`."""
    base_url: str = ""
    """Where the platform's API is."""
    proxy: str = ""
    """An HTTP or SOCKS proxy. Unset: `HTTPS_PROXY`."""
    home_channel: HomeChannel | None = None
    """Set by `/sethome`."""
    allow_from: NameList = ()
    """Users who may talk to the bot."""
    allow_all_users: bool = False
    """Admit everyone, as a member."""
    allowed_roles: NameList = ()
    """Admit whoever holds one of these platform roles."""
    group_allow_from: NameList = ()
    """Users who may talk to the bot in groups only."""
    group_allowed_chats: NameList = ()
    """Groups whose every member may talk to the bot there."""
    allow_admin_from: NameList = ()
    """The admins. Unset: only the first id of the allowlist."""
    user_allowed_commands: NameList = ()
    """If set, members get only these commands, `/help`, `/whoami` and `/stop`."""
    group_allow_admin_from: NameList = ()
    """The admins in groups. Unset: as in private chats."""
    group_user_allowed_commands: NameList = ()
    """Members' commands in groups. Unset: as in private chats."""
    unauthorized_dm_behavior: UnauthorizedDmBehavior = None
    """Overrides the top-level key of this name."""
    allow_bots: Annotated[Literal["none", "mentions", "all"], Keyword] = "none"
    """Answer other bots, as members: when they mention this one, or also wherever no mention is needed."""
    allowed_channels: NameList = ()
    """If set, the only groups, channels or threads in which the bot listens."""
    ignored_channels: NameList = ()
    """Groups, channels or threads that the bot ignores."""
    allowed_topics: NameList = ()
    """If set, the only threads or topics in which the bot listens in groups. `1` means outside any topic."""
    free_response_channels: NameList = ()
    """Groups, channels or threads in which no mention is needed."""
    channel_prompts: dict[str, str] = section()
    """Further instructions, by the id of a chat or thread. A thread without its own uses its chat's."""
    channel_overrides: dict[str, ChannelOverride] = section()
    """Hermes's way to set a model and a prompt, by the id of a chat or thread. `rooms` wins over it."""
    history_backfill: bool = True
    """Show the model what is new in a thread, and with a mention in a Discord channel, what came before it."""
    history_backfill_limit: NonNegativeInt = 50
    """The most messages to look back over."""
    history_days: NonNegativeInt = 30
    """Days for which a room's messages are kept, on a platform that gives bots no history. 0: none are kept."""
    require_mention: bool = True
    """In groups, answer only a mention, a reply or a command."""
    mention_patterns: Annotated[tuple[_CaseInsensitivePattern, ...], OneOrMany] = ()
    """Regular expressions that count as a mention, in any case."""
    thread_require_mention: bool = False
    """Need a mention even in a thread that the bot has joined."""
    reactions: bool = True
    """Mark a message as seen, done or failed."""
    typing_indicator: bool = True
    """Show that the bot is working."""
    gateway_restart_notification: bool = True
    """After `/restart`, say in that chat that the gateway is back."""
    reply_to_mode: Annotated[Literal["off", "first", "all"], Keyword] = "first"
    """Which parts of an answer quote the question."""

    @property
    def invalid_user_ids(self) -> list[str]:
        """Entries of the lists of users that cannot be ids, such as `@name`, and so match nobody."""
        listed = (*self.allow_from, *self.group_allow_from, *self.allow_admin_from, *self.group_allow_admin_from)
        return [user for user in dict.fromkeys(listed) if user != "*" and not re.fullmatch(self.user_id_pattern, user)]

    @property
    def data_folder(self) -> Path:
        """Where the adapter may keep files, such as keys. It is in the home and its backups, and may not exist yet."""
        return self._data_folder

    def with_data_folder(self, folder: Path) -> Self:
        section = self.model_copy()
        section._data_folder = folder  # noqa: SLF001
        return section

    @property
    def is_active(self) -> bool:
        return self.enabled and bool(self.token)
