"""Finds the admins' chats, and sends notices and approval requests there."""

import logging
from dataclasses import replace

from core.base.text import Phrase, Text, code, join_text, mention
from core.delivery.outbox import Outbox, OutboxMessage
from core.platforms.adapter import LocalChat
from core.platforms.audience import Audience
from core.platforms.types import OPERATOR, WEB, Address, Post
from core.services import Services
from core.sessions import authorization
from core.sessions.sessions import Conversation
from core.storage.sqlite import Tx

log = logging.getLogger(__name__)

MAX_MENTIONED_ADMINS = 3


def home_channel(services: Services, platform: str) -> Address | None:
    home = services.profile.settings.platform(platform).home_channel
    return Address(platform, home.chat_id, home.thread_id) if home else None


def private_chat(tx: Tx, person: str) -> Address | None:
    """Return a person's private chat with the bot on a platform, if they have ever written there."""
    return None if person == OPERATOR.id else _latest_private_chat(tx, person)


def _latest_private_chat(tx: Tx, person: str, platform: str = "") -> Address | None:
    """The web page comes last, because it cannot notify someone who does not have it open."""
    query = """
        SELECT conversation FROM sessions WHERE audience = 'person:' || ? AND conversation GLOB ?
        ORDER BY conversation GLOB ?, active_at DESC LIMIT 1
    """
    if not (key := tx.value(query, person, f"{platform or '*'}|*", f"{WEB}|*")):
        return None
    conversation = Conversation.from_key(key)
    return Address(conversation.platform, conversation.chat, direct=True)


def admin_chats(services: Services, tx: Tx) -> list[Address]:
    """Return the admins' private chats with the bot.

    If none is known, return the home channels instead. Other people may read those.
    """
    settings = services.profile.settings
    platforms = [name for name, platform in settings.platforms.items() if platform.is_active]
    private = [
        chat
        for platform in platforms
        for admin in authorization.admin_ids(settings, platform, direct=True)
        if (chat := private_chat(tx, f"{platform}:{admin}"))
    ]
    if WEB in platforms and (chat := _latest_private_chat(tx, OPERATOR.id, WEB)):
        private.append(chat)
    return private or [home for platform in platforms if (home := home_channel(services, platform))]


def mention_admins(services: Services, tx: Tx, at: Address) -> Text:
    """Mention a few of a room's admins: those who last used the bot there, or else elsewhere, or else the first."""
    users = authorization.admin_ids(services.profile.settings, at.platform, direct=False)
    query = """
        SELECT s.audience = ?2 AS is_here, s.active_at, json_extract(r.work, '$.caller.name')
        FROM sessions s JOIN runs r ON r.session = s.id WHERE s.owner = ?1 AND json_extract(r.work, '$.caller.id') = ?1
        ORDER BY is_here DESC, s.active_at DESC LIMIT 1
    """
    admins = [f"{at.platform}:{user}" for user in users]
    known = [(*row, admin) for admin in admins for row in tx.all(query, admin, Audience.room(at).key)]
    chosen = sorted([row for row in known if row[0]] or known, reverse=True)[:MAX_MENTIONED_ADMINS]
    mentions = [mention(admin, name) for *_, name, admin in chosen] or [mention(admin, "admin") for admin in admins[:1]]
    return join_text(" ", mentions)


def tell_admins(services: Services, tx: Tx, text: Text) -> None:
    """Post a notice in the admins' chats. In a terminal chat, show it there instead."""
    terminal_chats = [adapter.address for adapter in services.adapters.values() if isinstance(adapter, LocalChat)]
    for to in terminal_chats or admin_chats(services, tx):
        services.get(Outbox).put(tx, to, Post(text))


async def notify_admins(services: Services, text: Text) -> None:
    """Like `tell_admins`, in a transaction of its own."""
    await services.db.write(lambda tx: tell_admins(services, tx, text))


def refresh_settings(services: Services) -> None:
    """Reload the settings files that have changed, and tell the admins of one that is invalid."""
    for error in services.profiles.refresh():
        log.error("A change to the settings was rejected: %s", error)
        notice = Phrase(
            "A change to the settings was rejected, so the last valid settings still apply. {error}", error=error
        )
        services.tasks.start(notify_admins(services, notice))


def forward_approval_request(services: Services, tx: Tx, request: OutboxMessage, slot: str) -> None:
    """Copy to the admins an approval request, or its outcome, from a member's private chat or the terminal."""
    for to in admin_chats(services, tx):
        if to.direct:
            services.get(Outbox).put_message(tx, replace(request, to=to), slot=f"copy:{to.platform}:{to.chat}:{slot}")
        elif request.keys:  # it has buttons, so it is still open. Others read this chat, so it gets no details.
            notice = Phrase(
                "A request from a private chat needs an admin. Send {command} in a direct message.",
                command=code("/approvals list"),
            )
            services.get(Outbox).put(tx, to, Post(notice))
