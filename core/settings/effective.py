"""The settings in effect for one person in one place, from `rooms`, `people` and Hermes's keys for the same things.

Pass the settings of the gateway's own profile, so that running as another profile cannot change them.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from core.base.files import expand_user
from core.platforms.audience import Audience, AudienceKind
from core.platforms.types import Address

if TYPE_CHECKING:
    from core.settings.models import BudgetLimit
    from core.settings.rooms import ProfileRoute, Room
    from core.settings.root import Settings


class EffectiveSettings(NamedTuple):
    """What applies to every run of one person in one audience, including subagents, cards and jobs."""

    timezone: str  # empty for the host's
    member_toolsets: tuple[str, ...]  # what this person gets besides the safe tools, if they are a member
    person_budget: BudgetLimit | None  # for a day, in place of `budgets.per_user_daily`
    room_toolsets: tuple[str, ...] | None  # in place of the platform's
    room_budgets: tuple[tuple[Audience, BudgetLimit], ...]  # each for a day in that room and its private threads
    folders: tuple[Path, ...]  # may be read and written
    read_only_folders: tuple[Path, ...]

    @property
    def zone(self) -> ZoneInfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None


class ChatAgent(NamedTuple):
    """Which agent answers at one address. An empty field means the default."""

    profile: str
    model: str
    provider: str
    prompt: str


def effective_settings(settings: Settings, person: str, audience: Audience) -> EffectiveSettings:
    """Return the settings for a person (`Caller.id`) in an audience."""
    own = settings.people.get(person)
    is_room = audience.kind is AudienceKind.ROOM
    rooms: dict[str, Room] = _rooms_at(settings, Address.parse(audience.id)) if is_room else {}
    folders = next((room.folders for room in rooms.values() if room.folders), ())
    read_only = next((room.read_only_folders for room in rooms.values() if room.read_only_folders), ())
    return EffectiveSettings(
        timezone=timezone_of(settings, person),
        member_toolsets=own.toolsets if own and own.toolsets is not None else settings.roles.member.toolsets,
        person_budget=own.budget if own else None,
        room_toolsets=next((room.toolsets for room in rooms.values() if room.toolsets is not None), None),
        room_budgets=tuple(
            (Audience(AudienceKind.ROOM, key), room.budget) for key, room in rooms.items() if room.budget
        ),
        folders=tuple(map(expand_user, folders)),
        read_only_folders=tuple(map(expand_user, read_only)),
    )


def timezone_of(settings: Settings, person: str) -> str:
    """Return the name of a person's time zone, or an empty string for the host's."""
    own = settings.people.get(person)
    return own.timezone if own and own.timezone else settings.timezone


def zone_of(settings: Settings, person: str) -> ZoneInfo | None:
    """Return a person's time zone, or None for the host's."""
    name = timezone_of(settings, person)
    return ZoneInfo(name) if name else None


def history_days(settings: Settings, at: Address) -> int:
    """Return for how many days a chat's messages are kept, if its platform gives bots no history."""
    room = settings.rooms.get(at.label)
    return room.history_days if room and room.history_days is not None else settings.platform(at.platform).history_days


def agent_at(settings: Settings, at: Address) -> ChatAgent:
    """Return the profile, model and prompt for an address. A thread's settings win over its chat's."""
    rooms: dict[str, Room] = _rooms_at(settings, at)
    platform = settings.platform(at.platform)
    override = platform.channel_overrides.get(at.thread) or platform.channel_overrides.get(at.chat)
    models = [(room.model, room.provider) for room in rooms.values()]
    if override:
        models.append((override.model, override.provider))
    model, provider = next(filter(any, models), ("", ""))
    prompts = (
        next((room.prompt for room in rooms.values() if room.prompt), override.system_prompt if override else ""),
        platform.channel_prompts.get(at.thread) or platform.channel_prompts.get(at.chat),
    )
    profile = next((room.profile for room in rooms.values() if room.profile), _routed_profile(settings, at))
    return ChatAgent(profile, model, provider, "\n\n".join(filter(None, prompts)))


def _rooms_at(settings: Settings, at: Address) -> dict[str, Room]:
    """Return the entries of `rooms` for an address by key: its thread's, and then its chat's."""
    chat = f"{at.platform}:{at.chat}"
    return {key: settings.rooms[key] for key in (f"{chat}:{at.thread}", chat) if key in settings.rooms}


def _routed_profile(settings: Settings, at: Address) -> str:
    routes = [route for route in settings.profile_routes if _matches(route, at)]
    best: ProfileRoute | None = max(routes, key=_specificity, default=None)
    return best.profile if best else ""


def _matches(route: ProfileRoute, at: Address) -> bool:
    return (
        route.enabled
        and route.platform == at.platform
        and route.guild_id in ("", at.server)
        and route.chat_id in ("", at.chat, at.thread)  # on Discord, Hermes takes a thread for a chat too
        and route.thread_id in ("", at.thread)
    )


def _specificity(route: ProfileRoute) -> tuple[bool, ...]:
    return bool(route.thread_id), bool(route.chat_id), bool(route.guild_id)
