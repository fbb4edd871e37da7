"""Who is admitted, and as what. Nobody is, by default."""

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
    to, sender = event.to, event.sender
    if (person := f"{to.platform}:{sender.id}") == OPERATOR.id:
        return OPERATOR
    platform, named = settings.platform(to.platform), _allowlist(settings, to.platform, to.direct)
    member = Caller(person, sender.name, Role.MEMBER)
    if sender.bot:
        return member if platform.allow_bots != "none" else None
    if not sender.anonymous and sender.id in admin_ids(settings, to.platform, direct=to.direct):
        return Caller(person, sender.name, Role.ADMIN)
    is_open = settings.allow_all_users or platform.allow_all_users or EVERYONE in named
    if is_open or (not to.direct and not {to.chat, EVERYONE}.isdisjoint(platform.group_allowed_chats)):
        return member
    is_known = (
        sender.id in named
        or not set(sender.groups).isdisjoint(platform.allowed_roles)
        or tx.value("SELECT 1 FROM paired WHERE platform = ? AND user = ?", to.platform, sender.id)
    )
    return member if is_known and not sender.anonymous else None


def admin_ids(settings: Settings, platform: str, *, direct: bool) -> Collection[str]:
    own = settings.platform(platform)
    listed = (() if direct else own.group_allow_admin_from) or own.allow_admin_from
    return listed or _allowlist(settings, platform, direct) - {EVERYONE}


def offers_pairing(settings: Settings, event: IncomingEvent) -> bool:
    if not event.to.direct or event.sender.bot or event.sender.anonymous:
        return False
    own = settings.platform(event.to.platform)
    if policy := own.unauthorized_dm_behavior or settings.unauthorized_dm_behavior:
        return policy == "pair"
    return not (_allowlist(settings, event.to.platform, direct=False) or own.allowed_roles or own.group_allowed_chats)


def allowed_commands(settings: Settings, caller: Caller, at: Address) -> set[str] | None:
    """The only ones that the caller may use here, or None if their role alone decides."""
    own = settings.platform(at.platform)
    listed = (() if at.direct else own.group_user_allowed_commands) or own.user_allowed_commands
    if caller.is_admin or not listed:
        return None
    return {*_ALWAYS_ALLOWED, *(normalize_name(name.lstrip("/")) for name in listed)}


def _allowlist(settings: Settings, platform: str, direct: bool) -> set[str]:
    own = settings.platform(platform)
    return {*settings.allow_from, *own.allow_from, *(() if direct else own.group_allow_from)}
