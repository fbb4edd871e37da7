"""Authorization: decides who may use the bot, and with which role. By default, nobody may."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from core.base.command_words import normalize_name
from core.platforms.types import OPERATOR, Address, Caller, IncomingEvent, Role
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.settings.root import Settings

EVERYONE = "*"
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
    if author.bot:
        return member if platform.allow_bots != "none" else None
    if not author.anonymous and author.id in admin_ids(settings, to.platform, direct=to.direct):
        return Caller(person, author.name, Role.ADMIN)
    is_open = settings.allow_all_users or platform.allow_all_users or EVERYONE in allowlist
    is_allowed_group = to.chat in platform.group_allowed_chats or EVERYONE in platform.group_allowed_chats
    if is_open or (not to.direct and is_allowed_group):
        return member
    is_known = (
        author.id in allowlist
        or not set(author.groups).isdisjoint(platform.allowed_roles)
        or tx.value("SELECT 1 FROM paired WHERE platform = ? AND user = ?", to.platform, author.id)
    )
    return member if is_known and not author.anonymous else None


def admin_ids(settings: Settings, platform: str, *, direct: bool) -> Collection[str]:
    """Return the user ids of the admins. If the settings name none, they are the users on the allowlist."""
    platform_settings = settings.platform(platform)
    if not direct and platform_settings.group_allow_admin_from:
        return platform_settings.group_allow_admin_from
    return platform_settings.allow_admin_from or _allowlist(settings, platform, direct) - {EVERYONE}


def offers_pairing(settings: Settings, event: IncomingEvent) -> bool:
    """Return whether an unauthorized author gets a pairing code.

    Codes are given only in private chats. Unless the settings choose, they are given only while the platform has no
    allowlist of any kind.
    """
    if not event.to.direct or event.sender.bot or event.sender.anonymous:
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


def _allowlist(settings: Settings, platform: str, direct: bool) -> set[str]:
    platform_settings = settings.platform(platform)
    allowed = {*settings.allow_from, *platform_settings.allow_from}
    if not direct:
        allowed.update(platform_settings.group_allow_from)
    return allowed
