"""Authorization: decides who may use the bot, and with which role. By default, nobody may."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from core.base.command_words import normalize_name
from core.platforms.types import OPERATOR, Address, Caller, IncomingEvent, Role
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.settings.root import Settings

EVERYONE = "*"
BLOCKED = "blocked"  # a role under `people`
_ALWAYS_ALLOWED = ("help", "commands", "start", "whoami", "stop", "answer")


def authorize(tx: Tx, settings: Settings, event: IncomingEvent) -> Caller | None:
    """Return the event's author as a caller with a role, or None if they may not use the bot."""
    to, author = event.to, event.sender
    person = f"{to.platform}:{author.id}"
    if person == OPERATOR.id:
        return OPERATOR
    platform = settings.platform(to.platform)
    allowlist = _allowlist(settings, to.platform, to.direct)
    member = Caller(person, author.name, Role.MEMBER)
    own_role = _own_role(settings, person)
    if own_role == BLOCKED:
        return None
    if author.bot:
        return member if platform.allow_bots != "none" else None
    if not author.anonymous and author.id in admin_ids(settings, to.platform, direct=to.direct):
        return Caller(person, author.name, Role.ADMIN)
    is_open = settings.allow_all_users or platform.allow_all_users or EVERYONE in allowlist
    is_allowed_group = to.chat in platform.group_allowed_chats or EVERYONE in platform.group_allowed_chats
    if is_open or (not to.direct and is_allowed_group):
        return member
    is_known = (
        own_role
        or author.id in allowlist
        or not set(author.groups).isdisjoint(platform.allowed_roles)
        or tx.value("SELECT 1 FROM paired WHERE platform = ? AND user = ?", to.platform, author.id)
    )
    return member if is_known and not author.anonymous else None


def admin_ids(settings: Settings, platform: str, *, direct: bool) -> Collection[str]:
    """Return the user ids of the admins. With no list of admins, the first id of the allowlist is the only one.

    A role under `people` overrides the lists.
    """
    listed = _named_admins(settings, platform, direct) or _listed_users(settings, platform, direct)[:1]
    prefix = f"{platform}:"
    promoted = [
        person.removeprefix(prefix)
        for person, own in settings.people.items()
        if own.role == "admin" and person.startswith(prefix)
    ]
    return [*(user for user in listed if not _own_role(settings, prefix + user)), *promoted]


def listed_members(settings: Settings, platform: str) -> list[str]:
    """Return the ids that are members only because they come after the first on an allowlist.

    Talaria 0.1 made these people admins, and Hermes lets them use every command.
    """
    if _named_admins(settings, platform, direct=True):
        return []
    users = _listed_users(settings, platform, direct=bool(settings.platform(platform).group_allow_admin_from))
    return [user for user in users[1:] if not _own_role(settings, f"{platform}:{user}")]


def offers_pairing(settings: Settings, event: IncomingEvent) -> bool:
    """Return whether an unauthorized author gets a pairing code.

    Codes are given only in private chats. Unless the settings choose, they are given only while the platform has no
    allowlist of any kind.
    """
    if not event.to.direct or event.sender.bot or event.sender.anonymous:
        return False
    if _own_role(settings, f"{event.to.platform}:{event.sender.id}") == BLOCKED:
        return False
    platform_settings = settings.platform(event.to.platform)
    if policy := platform_settings.unauthorized_dm_behavior or settings.unauthorized_dm_behavior:
        return policy == "pair"
    allowlist = _allowlist(settings, event.to.platform, direct=False)
    return not (allowlist or platform_settings.allowed_roles or platform_settings.group_allowed_chats)


def allowed_commands(settings: Settings, caller: Caller, at: Address) -> set[str] | None:
    """Return the only commands that the caller may use here, or None if their role alone decides."""
    platform_settings = settings.platform(at.platform)
    listed = platform_settings.user_allowed_commands
    if not at.direct and platform_settings.group_user_allowed_commands:
        listed = platform_settings.group_user_allowed_commands
    if caller.is_admin or not listed:
        return None
    return {*_ALWAYS_ALLOWED, *(normalize_name(name.lstrip("/")) for name in listed)}


def _own_role(settings: Settings, person: str) -> str | None:
    own = settings.people.get(person)
    return own.role if own else None


def _named_admins(settings: Settings, platform: str, direct: bool) -> Sequence[str]:
    platform_settings = settings.platform(platform)
    if not direct and platform_settings.group_allow_admin_from:
        return platform_settings.group_allow_admin_from
    return platform_settings.allow_admin_from


def _allowlist(settings: Settings, platform: str, direct: bool) -> Sequence[str]:
    """Return the entries of every allowlist that applies, in order: the platform's, the general one, the groups'."""
    platform_settings = settings.platform(platform)
    return (
        *platform_settings.allow_from,
        *settings.allow_from,
        *(() if direct else platform_settings.group_allow_from),
    )


def _listed_users(settings: Settings, platform: str, direct: bool) -> list[str]:
    return [user for user in dict.fromkeys(_allowlist(settings, platform, direct)) if user != EVERYONE]
