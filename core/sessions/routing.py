"""Whether an event is meant for the bot, and which conversation it belongs to."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from core.platforms.types import Address, ButtonPress, IncomingEvent, IncomingMessage
from core.sessions.sessions import Conversation
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.settings.platforms import PlatformSettings
    from core.settings.root import Settings

NO_TOPIC = "1"  # how `allowed_topics` names the part of a chat that is in no topic
# `/stop!` is one, and `/etc/hosts is wrong` is not.
_COMMAND = re.compile(r"\s*[/／]([^\W\d][\w-]*+(?:\s.*)?)(?:[.!?。！？]+\s*)?", re.DOTALL)


def command_line(event: IncomingEvent) -> str | None:
    """Without its slash."""
    if isinstance(event, ButtonPress):
        return event.action.removeprefix("/")
    return found[1] if (found := _COMMAND.fullmatch(event.text)) else None


def is_allowed_channel(platform: PlatformSettings, event: IncomingEvent) -> bool:
    """Whether the bot listens in that place at all. Its own buttons work wherever it put them."""
    to = event.to
    if isinstance(event, ButtonPress) or to.direct:
        return True
    return (
        not _is_listed(to, platform.ignored_channels)
        and (not platform.allowed_channels or _is_listed(to, platform.allowed_channels))
        and (not platform.allowed_topics or (to.thread or NO_TOPIC) in platform.allowed_topics)
    )


def is_addressed(tx: Tx, platform: PlatformSettings, event: IncomingEvent) -> bool:
    if isinstance(event, ButtonPress) or event.mentioned:
        return True
    is_free = event.to.direct or not platform.require_mention or _is_listed(event.to, platform.free_response_channels)
    if event.sender.bot:  # a reply or a shared thread is how two bots come to answer each other for ever
        return is_free and platform.allow_bots == "all" and not (event.quote and event.quote.ours)
    return (
        is_free
        or (event.quote is not None and event.quote.ours)
        or command_line(event) is not None
        or mentions_bot(platform, event)
        or (not platform.thread_require_mention and _has_joined_thread(tx, event.to))
    )


def mentions_bot(platform: PlatformSettings, message: IncomingMessage) -> bool:
    return message.mentioned or any(pattern.search(message.text) for pattern in platform.mention_patterns)


def conversation_of(settings: Settings, event: IncomingEvent) -> Conversation:
    to, each_their_own = event.to, settings.group_sessions_per_user
    if to.thread and settings.thread_sessions_per_user is not None:
        each_their_own = settings.thread_sessions_per_user
    return Conversation(to.platform, to.chat, to.thread, event.sender.id if each_their_own and not to.direct else "")


def _is_listed(to: Address, places: Collection[str]) -> bool:
    return "*" in places or to.chat in places or (bool(to.thread) and to.thread in places)


def _has_joined_thread(tx: Tx, to: Address) -> bool:
    query = "SELECT 1 FROM conversations WHERE key >= ?1 AND key < ?1 || char(1114111) LIMIT 1"
    return bool(to.thread and tx.value(query, Conversation(to.platform, to.chat, to.thread).key))
