"""Settings for one room or one person. `core.settings.effective` combines them."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, NonNegativeInt

from core.settings.agent import TimeZone
from core.settings.models import BudgetLimit
from core.settings.section import Keyword, NameList, OneOrMany, Section, section


def _validate_key(key: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*:\S+", key):
        raise ValueError("Expected a platform and an id, such as slack:C042")
    return key


def _validate_folder(path: str) -> str:
    if not path.startswith(("/", "~")):
        raise ValueError("Expected a path that starts with / or ~")
    return path


PlatformKey = Annotated[str, AfterValidator(_validate_key)]
_Folders = Annotated[tuple[Annotated[str, AfterValidator(_validate_folder)], ...], OneOrMany]


class Room(Section):
    model_config = ConfigDict(extra="forbid")  # a mistyped key would leave a restriction off

    profile: Annotated[str, Keyword] = ""
    """The profile that answers here."""
    model: str = ""
    """The model, unless a session has chosen another."""
    provider: str = ""
    """That model's provider. Unset: the main model's."""
    prompt: str = ""
    """Further instructions."""
    toolsets: NameList | None = None
    """In place of the platform's toolsets. Each person's role still limits them."""
    folders: _Folders = ()
    """Folders on this host that everyone's runs here may read and write."""
    read_only_folders: _Folders = ()
    """Folders that they may only read."""
    budget: BudgetLimit | None = None
    """For a day of everyone's work here."""
    history_days: NonNegativeInt | None = None
    """In place of the platform's `history_days`."""


class Person(Section):
    model_config = ConfigDict(extra="forbid")  # a mistyped key would leave a restriction off

    role: Annotated[Literal["admin", "member", "blocked"] | None, Keyword] = None
    """Admits or blocks this person, whatever the allowlists say."""
    toolsets: NameList | None = None
    """In place of `roles.member.toolsets`."""
    budget: BudgetLimit | None = None
    """In place of `budgets.per_user_daily`."""
    timezone: TimeZone = ""
    """In place of `timezone`, for the time in their turns and for their jobs."""


class ProfileRoute(Section):
    name: str = ""
    """What `config check` calls it."""
    platform: Annotated[str, Keyword]
    """The platform that it applies to."""
    guild_id: str = ""
    """If set, only this Discord server."""
    chat_id: str = ""
    """If set, only this chat and its threads."""
    thread_id: str = ""
    """If set, only this thread or topic."""
    profile: Annotated[str, Keyword]
    """The profile that answers there."""
    enabled: bool = True
    """False turns the route off."""


class RoomSettings(Section):
    rooms: dict[PlatformKey, Room] = section()
    """By `PLATFORM:CHAT`, or `PLATFORM:CHAT:THREAD`. A thread has its chat's values for the keys that it leaves out."""
    people: dict[PlatformKey, Person] = section()
    """By `PLATFORM:USER`."""
    profile_routes: tuple[ProfileRoute, ...] = ()
    """Hermes's way to choose a profile. The most specific route wins, and `rooms` wins over all of them."""
