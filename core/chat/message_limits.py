"""Rate limits and length limits on incoming messages."""

import logging
import math
import re
import time
from collections import defaultdict

from core.base.text import Phrase, Text
from core.platforms.types import OPERATOR, IncomingMessage
from core.sessions.inbox_event import InboxEvent
from core.sessions.routing import command_line
from core.settings.chat import MessageLimits

log = logging.getLogger(__name__)

_STOP_COMMAND = re.compile(r"stop(?![\w-])", re.IGNORECASE)


class _WindowCounter:
    """Counts events by key in a fixed time window. All counts are cleared together, so idle keys use no memory."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._ends_at = seconds, 0.0
        self._events = defaultdict[object, dict[str, int]](dict)

    @property
    def seconds_left(self) -> int:
        return math.ceil(self._ends_at - time.monotonic())

    def add(self, key: object, event: str) -> int:
        """Count an event, and return its position in this window.

        An event that is added again, because its write was retried, keeps its position.
        """
        if self.seconds_left <= 0:
            self._events.clear()
            self._ends_at = time.monotonic() + self._seconds
        return self._events[key].setdefault(event, len(self._events[key]) + 1)

    def reset(self, key: object) -> None:
        self._events.pop(key, None)


class MessageLimiter:
    """Limits each member's messages a minute, and how often bots may speak in a chat with no person between."""

    def __init__(self) -> None:
        self._by_person = _WindowCounter(seconds=60)
        self._bots_by_chat = _WindowCounter(seconds=3600)

    def check(self, limits: MessageLimits, inbox_event: InboxEvent) -> Text | None:
        """Count an event, and return why it is rejected, or None if it is accepted.

        An empty reason means to reject it silently, because a notice would only add to the flood.
        """
        event, chat = inbox_event.event, (inbox_event.to.platform, inbox_event.to.chat)
        if not event.sender.bot:
            self._bots_by_chat.reset(chat)
        elif (excess := self._bots_by_chat.add(chat, event.id) - limits.bot_turns) > 0:
            if excess == 1:
                log.warning("Bots in %s %s are ignored until a person speaks to the bot there", *chat)
            return ""
        is_counted = not inbox_event.caller.is_admin
        if is_counted and (excess := self._by_person.add(inbox_event.caller.id, event.id) - limits.per_minute) > 0:
            if _STOP_COMMAND.match(command_line(event) or ""):  # `/stop` always works
                return None
            notice = Phrase(
                "Message not accepted: the limit is {limit} messages a minute. Try again in {seconds} seconds.",
                limit=limits.per_minute,
                seconds=self._by_person.seconds_left,
            )
            return notice if excess == 1 else ""
        return check_length(limits, inbox_event)


def check_length(limits: MessageLimits, inbox_event: InboxEvent) -> Text | None:
    """Return why a message is too long, or None if it is not. The terminal has no limit."""
    event = inbox_event.event
    if not isinstance(event, IncomingMessage) or len(event.text) <= limits.characters or inbox_event.caller == OPERATOR:
        return None
    return Phrase(
        "That message was not read: it has {count} characters, and the limit is {limit}. Send it as a file.",
        count=f"{len(event.text):,}",
        limit=f"{limits.characters:,}",
    )
