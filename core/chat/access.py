"""Who is admitted, and as what. Nobody is, by default."""

from core.chat.vocabulary import Caller, Incoming, Role
from core.settings.root import Settings


def admit(settings: Settings, event: Incoming) -> Caller | None:
    platform, sender, in_group = settings.platform(event.to.platform), event.sender, not event.to.direct
    named = {*settings.allow_from, *platform.allow_from, *(platform.group_allow_from if in_group else ())}
    is_admin = not sender.anonymous and sender.id in (platform.allow_admin_from or named)
    is_admitted = (
        is_admin
        or (sender.id in named and not sender.anonymous)
        or settings.allow_all_users
        or platform.allow_all_users
        or (in_group and event.to.chat in platform.group_allowed_chats)
        or not set(sender.groups).isdisjoint(platform.allowed_roles)
    )
    if not is_admitted or sender.bot:
        return None
    return Caller(f"{event.to.platform}:{sender.id}", sender.name, Role.ADMIN if is_admin else Role.MEMBER)
