"""Who shares a session, and what people see."""

from typing import Annotated, Any, Literal

from core.settings.platforms import PlatformSettings
from core.settings.section import Names, Section, Word, section


class Display(Section):
    language: str = "en"
    """The language of fixed messages."""
    tool_progress: Annotated[Literal["off", "new", "all", "verbose", "log"], Word] = "off"
    """How much of the agent's tool use is shown."""
    streaming: bool | None = None
    """Under `platforms.P`, overrides `streaming.enabled`."""


class Displays(Display):
    platforms: dict[str, Display] = section()
    """Any of the keys above, for one platform."""


class ChatSettings(Section):
    platforms: dict[str, PlatformSettings] = section()
    display: Displays = section()
    allow_from: Names = ()
    """Users who may talk to the bot on any platform."""
    allow_all_users: bool = False
    """Admit everyone on every platform, as a member."""
    group_sessions_per_user: bool = True
    """Each sender in a group has a session. False: the room shares one."""

    def platform(self, name: str) -> PlatformSettings:
        return self.platforms.get(name) or PlatformSettings.model_construct()

    def display_on(self, platform: str) -> Display:
        values: dict[str, Any] = dict(self.platform(platform).display_defaults)
        for layer in filter(None, (self.display, self.display.platforms.get(platform))):
            values |= {key: getattr(layer, key) for key in layer.model_fields_set}
        return self.display.model_copy(update=values)
