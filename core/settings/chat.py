"""Settings for access, sessions and what people see in a chat."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from core.platforms.types import CONSOLE
from core.settings.platforms import PlatformSettings, UnauthorizedDmBehavior
from core.settings.section import Keyword, NameList, Section, section

ToolProgressMode = Literal["off", "new", "all", "verbose", "log"]
BusyMode = Literal["steer", "queue", "interrupt"]
FooterField = Literal["model", "context_pct", "cwd", "duration", "tokens", "cost"]

_CONSOLE_DISPLAY_DEFAULTS = {"tool_progress": "all", "tool_preview_length": 0, "show_reasoning": True}


class FooterSection(Section):
    enabled: bool = False
    """End each answer with a footer about the turn."""
    fields: tuple[Annotated[FooterField, Keyword], ...] = ("model", "context_pct", "cwd")
    """What the footer shows, in order: `model`, `context_pct`, `cwd`, `duration`, `tokens`, `cost`."""


class Display(Section):
    language: str = "en"
    """The language of fixed messages: `en`, `zh`, `zh-hant`, `ja` or `de`."""
    tool_progress: Annotated[
        ToolProgressMode, Keyword, BeforeValidator(lambda mode: "all" if mode is True else mode)
    ] = "off"
    """Tool calls to show: `new` when the tool changes, `all`, `verbose` with all arguments, `log` in the log only."""
    tool_progress_command: bool = False
    """Let people change that with `/verbose`."""
    tool_preview_length: NonNegativeInt = 40
    """Characters of a call's argument to show. 0: all of them."""
    interim_assistant_messages: bool = True
    """Keep what the model says between tool calls, as messages of their own."""
    busy_input_mode: Annotated[BusyMode, Keyword] = "steer"
    """A message during a turn joins it (`steer`), waits for it (`queue`) or stops it (`interrupt`)."""
    show_reasoning: bool = False
    """Quote the model's reasoning above its answer."""
    runtime_footer: FooterSection = section(FooterSection)
    file_mutation_verifier: bool = True
    """Say under the answer which files could not be written."""
    streaming: bool | None = None
    """Overrides `streaming.enabled` in the terminal, or under `platforms.P` for that platform."""


class DisplaySection(Display):
    personality: str = ""
    """The name, from `personalities`, that a session has until `/personality` chooses another."""
    skin: Annotated[str, Keyword] = "default"
    """The terminal's colours: `default`, `mono`, `slate`, `ares`, `poseidon` or `daylight`. Any other is `default`."""
    compact: bool = False
    """In the terminal, leave out the greeting and the blank lines between messages."""
    timestamps: bool = False
    """In the terminal, show the time of each message."""
    show_cost: bool = False
    """In the terminal, show what the session has cost."""
    bell_on_complete: bool = False
    """Ring the terminal's bell when a turn ends or needs an answer."""
    resume_display: Annotated[Literal["full", "minimal"], Keyword] = "full"
    """What the terminal shows of a resumed session: its last exchanges, or one line."""
    platforms: dict[str, Display] = section()
    """Any of the keys above, for one platform."""


class SessionReset(Section):
    mode: Annotated[Literal["none", "off", "idle", "daily", "both"], Keyword] = "none"
    """When a message starts a fresh session: after a pause, each day, or whichever comes first."""
    idle_minutes: PositiveFloat = 1440
    """The length of that pause."""
    at_hour: int = Field(default=4, ge=0, le=23)
    """The hour at which a day begins, in `timezone`."""
    notify: bool = True
    """Tell the chat when a session is reset."""


class EmbeddingService(Section):
    base_url: str = ""
    """Any server with OpenAI's `/embeddings`. Unset: search goes by words alone."""
    model: str = "text-embedding-3-small"
    """After a change, messages are embedded again."""
    api_key: str = ""
    """Unset: no key is sent."""


class SessionsSection(Section):
    auto_prune: bool = False
    """Each day, erase the sessions that have been idle too long, except each conversation's current one."""
    retention_days: PositiveFloat = 90
    """Days of idleness after which a session is erased."""
    embeddings: EmbeddingService = section(EmbeddingService)
    """Lets `session_search` find messages by meaning too. The searcher's messages are sent to this server."""


class MessageLimits(Section):
    characters: PositiveInt = 50_000
    """The longest message that is read."""
    per_minute: PositiveInt = 60
    """Messages, commands and presses from one member. Further ones are delayed; `/stop` never is."""
    queued: PositiveInt = 32
    """One person's turns that may be queued. Further messages wait in the inbox, and are merged."""
    waiting: PositiveInt = 1000
    """One person's messages that may wait in the inbox. Further ones are not read, and one notice says which."""
    megabytes_per_day: PositiveInt = 1000
    """The files that one member may send in a day (UTC). In the web chat, their messages count too."""
    bot_turns: PositiveInt = 5
    """Messages from other bots that are answered in one chat in an hour, unless a person writes in between."""


class ChatSettings(Section):
    platforms: dict[str, PlatformSettings] = section()
    display: DisplaySection = section(DisplaySection)
    allow_from: NameList = ()
    """Users who may talk to the bot on any platform."""
    allow_all_users: bool = False
    """Admit everyone on every platform, as a member."""
    unauthorized_dm_behavior: UnauthorizedDmBehavior = None
    """`pair` answers a stranger's direct message with a code. Unset: `ignore` where there is an allowlist."""
    group_sessions_per_user: bool = True
    """Each person in a group has a session. False: the room shares one."""
    thread_sessions_per_user: bool | None = None
    """The same for threads and topics. Unset: as `group_sessions_per_user`."""
    session_reset: SessionReset = section(SessionReset)
    sessions: SessionsSection = section(SessionsSection)
    max_concurrent_sessions: NonNegativeInt = 1000
    """Chat turns that run at once; the rest wait. 0: no limit."""
    message_limits: MessageLimits = section(MessageLimits)

    def platform(self, name: str) -> PlatformSettings:
        """Return a platform's settings, or the defaults for one that has none."""
        return self.platforms.get(name) or PlatformSettings.model_construct()

    def display_for(self, platform: str, overrides: Mapping[str, Any] | None = None) -> Display:
        """Return the display settings in effect on a platform.

        Each of these overrides the one before: the platform's defaults, `display`, `display.platforms.P`, and
        `overrides`, which commands such as `/verbose` set for one conversation.
        """
        values: dict[str, Any] = dict(self.platform(platform).display_defaults)
        footer = self.display.runtime_footer
        general, for_platform = _explicit_values(self.display), self.display.platforms.get(platform)
        if platform == CONSOLE:
            general = _CONSOLE_DISPLAY_DEFAULTS | general | {"tool_progress_command": True}
            for_platform = for_platform or self.display.platforms.get("cli")
        else:
            general["streaming"] = None
        for layer in (general, _explicit_values(for_platform), overrides or {}):
            values |= layer
            if layer_footer := layer.get("runtime_footer"):
                footer = footer.model_copy(
                    update=layer_footer if isinstance(layer_footer, dict) else _explicit_values(layer_footer)
                )
        return self.display.model_copy(update=values | {"runtime_footer": footer})


def _explicit_values(layer: Section | None) -> dict[str, Any]:
    """Return the values that the user set, leaving out the defaults."""
    return {key: vars(layer)[key] for key in layer.model_fields_set & vars(layer).keys()} if layer else {}
