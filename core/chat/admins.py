"""Notices for whoever looks after the gateway."""

from dataclasses import replace

from core.chat import access
from core.chat.adapter import Local
from core.chat.sessions import Conversation
from core.chat.vocabulary import Address, Post
from core.delivery.outbox import Outbox, Parcel
from core.services import Services
from core.storage.sqlite import Tx
from core.text import Phrase, Text, code


def home_channel(services: Services, platform: str) -> Address | None:
    home = services.profile.settings.platform(platform).home_channel
    return Address(platform, home.chat_id, home.thread_id) if home else None


def admin_chats(services: Services, tx: Tx) -> list[Address]:
    """The admins' private chats with the bot. Only if it knows of none, the home channels, which others may read."""
    settings, private = services.profile.settings, []
    platforms = [name for name, platform in settings.platforms.items() if platform.is_on]
    query = "SELECT conversation FROM sessions WHERE owner = ? AND direct AND conversation IS NOT NULL"
    for platform in platforms:
        for admin in access.admins(settings, platform, direct=True):
            if key := tx.value(f"{query} ORDER BY active_at DESC LIMIT 1", f"{platform}:{admin}"):
                private.append(Address(platform, Conversation.of(key).chat, direct=True))
    return private or [home for platform in platforms if (home := home_channel(services, platform))]


async def tell_admins(services: Services, text: Text) -> None:
    here = [adapter.address for adapter in services.adapters.values() if isinstance(adapter, Local)]

    def tell(tx: Tx) -> None:
        for to in here or admin_chats(services, tx):
            services.get(Outbox).put(tx, to, Post(text))

    await services.db.write(tell)


def copy_request(services: Services, tx: Tx, request: Parcel, slot: str) -> None:
    """A member's request for approval, or its outcome, from a private chat, where no admin would see it."""
    for to in admin_chats(services, tx):
        if to.direct:
            services.get(Outbox).put_parcel(tx, replace(request, to=to), slot=f"copy:{to.platform}:{to.chat}:{slot}")
        elif request.keys:
            notice = Phrase(
                "A request from a private chat needs an admin. Send {command} in a direct message.",
                command=code("/approvals list"),
            )
            services.get(Outbox).put(tx, to, Post(notice))
