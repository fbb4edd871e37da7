"""Decides whether an event is addressed to the bot, and which conversation it belongs to."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING

from core.platforms.incoming import ButtonPress, IncomingEvent, IncomingMessage
from core.platforms.types import Address
from core.sessions.sessions import Conversation
from core.storage.sqlite import Tx

if TYPE_CHECKING:
    from core.settings.platforms import PlatformSettings
    from core.settings.root import Settings

NO_TOPIC = "1"  # how `allowed_topics` names the part of a chat that is in no topic
# `/stop!` is a command, and `/etc/hosts is wrong` is not.
_COMMAND = re.compile(r"\s*[/／]([^\W\d][\w-]*+(?:\s.*)?)(?:[.!?。！？]+\s*)?", re.DOTALL)
# Where a browser ends up after a sign-in to an MCP server. It holds a one-time code, so it must not reach a model.
_SIGN_IN_ADDRESS = re.compile(r"http://127\.0\.0\.1:\d+/mcp-sign-in/\w+\?[^\s<>()`]+")


def command_line(event: IncomingEvent) -> str | None:
    """Return the event's command line without its slash, or None if it is not a command."""
    if isinstance(event, ButtonPress):
        return event.action.removeprefix("/")
    match = _COMMAND.fullmatch(event.text)
    if not match and event.to.direct and (address := _SIGN_IN_ADDRESS.search(event.text)):
        return f"mcp finish {address[0]}"
    return match[1] if match else None


def is_allowed_channel(platform: PlatformSettings, event: IncomingEvent) -> bool:
    """Return whether the settings let the bot listen in this channel and topic. Its own buttons work anywhere."""
    return isinstance(event, ButtonPress) or event.to.direct or listens_in(platform, event.to)


def listens_in(platform: PlatformSettings, to: Address) -> bool:
    """Return whether the settings let the bot listen in this group, channel or thread."""
    return (
        not _is_listed(to, platform.ignored_channels)
        and (not platform.allowed_channels or _is_listed(to, platform.allowed_channels))
        and (not platform.allowed_topics or (to.thread or NO_TOPIC) in platform.allowed_topics)
    )


def is_addressed(tx: Tx, platform: PlatformSettings, event: IncomingEvent) -> bool:
    """Return whether the bot should respond to the event."""
    if isinstance(event, ButtonPress) or event.mentioned:
        return True
    needs_no_mention = (
        event.to.direct or not platform.require_mention or _is_listed(event.to, platform.free_response_channels)
    )
    if event.sender.bot:
        # A reply or a shared thread does not count for a bot, or two bots could answer each other for ever.
        return needs_no_mention and platform.allow_bots == "all" and not (event.quote and event.quote.ours)
    if event.to_someone_else and not (event.to.direct or mentions_bot(platform, event) or _may_be_an_answer(tx, event)):
        return False
    return (
        needs_no_mention
        or (event.quote is not None and event.quote.ours)
        or command_line(event) is not None
        or mentions_bot(platform, event)
        or (not platform.thread_require_mention and _has_joined_thread(tx, event.to))
    )


def is_overheard(platform: PlatformSettings, event: IncomingEvent) -> bool:
    """Return whether a message gets a turn only because no mention is needed where it was sent."""
    if isinstance(event, ButtonPress) or event.to.direct:
        return False
    return not (mentions_bot(platform, event) or (event.quote is not None and event.quote.ours))


def mentions_bot(platform: PlatformSettings, message: IncomingMessage) -> bool:
    return message.mentioned or any(pattern.search(message.text) for pattern in platform.mention_patterns)


def conversation_of(settings: Settings, event: IncomingEvent) -> Conversation:
    """Return the event's conversation. In a group, the settings decide whether each person has their own."""
    to = event.to
    per_user = settings.group_sessions_per_user
    if to.thread and settings.thread_sessions_per_user is not None:
        per_user = settings.thread_sessions_per_user
    person = event.sender.id if per_user and not to.direct else ""
    return Conversation(to.platform, to.chat, to.thread, person)


def _is_listed(to: Address, places: Collection[str]) -> bool:
    return "*" in places or to.chat in places or (bool(to.thread) and to.thread in places)


def _may_be_an_answer(tx: Tx, message: IncomingMessage) -> bool:
    """Return whether the bot may be waiting for this message, as when it has asked "Who should review it?"."""
    to, quote = message.to, message.quote
    may_ask = """
        SELECT 1 FROM shown WHERE platform = ? AND chat = ? AND ref = ?
        AND (slot GLOB 'card:*' OR slot GLOB 'question:*')
    """
    if quote and quote.ours and tx.value(may_ask, to.platform, to.chat, quote.ref):
        return True
    query = """
        SELECT 1 FROM questions q JOIN runs r ON r.id = q.run JOIN sessions s ON s.id = r.session
        WHERE q.state = 'open' AND NOT coalesce(json_extract(q.body, '$.approval'), 0) AND s.conversation IN (?, ?)
    """
    keys = (Conversation(to.platform, to.chat, to.thread, person).key for person in (message.sender.id, ""))
    return bool(tx.value(query, *keys))


def _has_joined_thread(tx: Tx, to: Address) -> bool:
    """Return whether anyone has a conversation with the bot in this thread."""
    query = "SELECT 1 FROM conversations WHERE key >= ?1 AND key < ?1 || char(1114111) LIMIT 1"
    return bool(to.thread and tx.value(query, Conversation(to.platform, to.chat, to.thread).key))
