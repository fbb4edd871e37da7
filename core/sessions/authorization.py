"""Authorization: decides who may use the bot, and with which role. By default, nobody may."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from core.base.command_words import normalize_name
from core.platforms.types import OPERATOR, Address, Author, Caller, Role, governing_chat
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.platforms.incoming import IncomingEvent
    from core.settings.root import Settings

EVERYONE = "*"
BLOCKED = "blocked"  # a role under `people`
_ALWAYS_ALLOWED = ("help", "commands", "start", "whoami", "stop", "answer", "consent")


def authorize(tx: Tx, settings: Settings, event: IncomingEvent) -> Caller | None:
    """Return the event's author as a caller with a role, or None if they may not use the bot."""
    return _authorize(tx, settings, event.sender, event.to)


def _authorize(tx: Tx, settings: Settings, author: Author, to: Address) -> Caller | None:
    person = f"{author.platform or to.platform}:{author.id}"
    to = governing_chat(person, to)
    if person == OPERATOR.id:
        return OPERATOR
    platform = settings.platform(to.platform)
    member = Caller(person, author.name, Role.MEMBER)
    if _own_role(settings, person) == BLOCKED:
        return None
    if author.bot:
        return member if platform.allow_bots != "none" else None
    if not author.anonymous and author.id in admin_ids(settings, to.platform, direct=to.direct):
        return Caller(person, author.name, Role.ADMIN)
    if _is_open(settings, to) or is_admitted_by_platform(settings, to, () if author.anonymous else author.groups):
        return member
    return member if not author.anonymous and _is_named(tx, settings, author.id, to) else None


def assumed_role(tx: Tx, settings: Settings, person: str, at: Address) -> Role | None:
    """Return the role that the settings give someone who is not writing now, or None if they cannot admit them.

    They are assumed to be still in the chat, and to hold an allowed role. `membership.has_lost_access` checks that.
    """
    at = governing_chat(person, at)
    roles = () if at.direct else settings.platform(at.platform).allowed_roles
    caller = _authorize(tx, settings, Author(person.partition(":")[2], "", roles), at)
    return caller.role if caller else None


def current_caller(tx: Tx, settings: Settings, caller: Caller, at: Address) -> Caller | None:
    """Return a stored caller with the lower of their stored and current roles, or None if no longer admitted."""
    role = caller.role if caller.id == OPERATOR.id else assumed_role(tx, settings, caller.id, at)
    if role is None:
        return None
    return caller if role is Role.ADMIN else replace(caller, role=Role.MEMBER)


def is_admitted_by_platform(settings: Settings, at: Address, roles: Collection[str]) -> bool:
    """Return whether being in this chat, with these platform roles, is enough to use the bot there."""
    platform = settings.platform(at.platform)
    is_allowed_group = not at.direct and not {at.chat, EVERYONE}.isdisjoint(platform.group_allowed_chats)
    return is_allowed_group or not set(roles).isdisjoint(platform.allowed_roles)


def depends_on_platform(tx: Tx, settings: Settings, person: str, at: Address) -> bool:
    """Return whether nothing admits this person here but being in the chat or holding a platform role."""
    user, at = person.partition(":")[2], governing_chat(person, at)
    return assumed_role(tx, settings, person, at) is Role.MEMBER and not (
        _is_open(settings, at) or _is_named(tx, settings, user, at)
    )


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


def named_people(settings: Settings) -> list[str]:
    """Return everyone whom the settings name, on the platforms that are on."""
    people: list[str] = []
    for name, platform in settings.platforms.items():
        if platform.is_active:
            users = (
                *platform.allow_admin_from,
                *platform.group_allow_admin_from,
                *_listed_users(settings, name, False),
            )
            people += (f"{name}:{user}" for user in users)
    return list(dict.fromkeys([*people, *settings.people]))


def listed_members(settings: Settings) -> list[str]:
    """Return the people who are members only because they come after the first id of an allowlist.

    Whoever wrote the list may expect them to be admins, because Hermes lets them use every command.
    """
    people: list[str] = []
    for name, platform in settings.platforms.items():
        if platform.is_active and not platform.allow_admin_from:
            users = _listed_users(settings, name, direct=bool(platform.group_allow_admin_from))
            people += (f"{name}:{user}" for user in users[1:] if re.fullmatch(platform.user_id_pattern, user))
    return [person for person in people if not _own_role(settings, person)]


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
    at = governing_chat(caller.id, at)
    platform_settings = settings.platform(at.platform)
    listed = platform_settings.user_allowed_commands
    if not at.direct and platform_settings.group_user_allowed_commands:
        listed = platform_settings.group_user_allowed_commands
    if caller.is_admin or not listed:
        return None
    return {*_ALWAYS_ALLOWED, *(normalize_name(name.lstrip("/")) for name in listed)}


def _is_open(settings: Settings, at: Address) -> bool:
    allows_all = settings.allow_all_users or settings.platform(at.platform).allow_all_users
    return allows_all or EVERYONE in _allowlist(settings, at.platform, at.direct)


def _is_named(tx: Tx, settings: Settings, user: str, at: Address) -> bool:
    """Return whether this user is admitted by id: under `people`, on an allowlist, or by pairing."""
    return bool(
        _own_role(settings, f"{at.platform}:{user}")
        or user in _allowlist(settings, at.platform, at.direct)
        or tx.value("SELECT 1 FROM paired WHERE platform = ? AND user = ?", at.platform, user)
    )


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
