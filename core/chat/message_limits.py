"""Limits on incoming events. The rate only delays them; the ceiling, the length and bots' turns refuse them."""

import logging
import re
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from core.base.text import Phrase, Text, truncate_line
from core.chat.backlog_signal import BacklogSignal
from core.platforms.incoming import ButtonPress, IncomingEvent, IncomingMessage
from core.platforms.types import OPERATOR, Address, Caller
from core.services import Services
from core.sessions import inbox_holds, inbox_rows
from core.sessions.inbox_event import InboxEvent
from core.sessions.inbox_holds import Hold
from core.sessions.routing import command_line
from core.settings.chat import MessageLimits
from core.storage.sqlite import Tx

log = logging.getLogger(__name__)

BOT_WINDOW_SECONDS = 3600
_STOP_COMMAND = re.compile(r"stop(?![\w-])", re.IGNORECASE)


class Limited(NamedTuple):
    """The event is not to be handled now. Its author is shown `notice`, unless that is empty."""

    notice: Text = ""
    is_delayed: bool = False  # False if it is refused
    slot: str | None = None  # for a notice that replaces an earlier one
    to: Address | None = None  # where that earlier one went


@dataclass
class _Unread:
    """The events in one conversation that were refused since their author reached the ceiling."""

    first: InboxEvent
    event_ids: set[str] = field(default_factory=set)  # not a count, because a write may be retried


class MessageLimiter:
    """Applies `message_limits` to each event, in the transaction that stores it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._unread: dict[str, dict[str, _Unread]] = {}  # by caller and conversation
        # By chat: each bot event's position since a person spoke. All are cleared together, so idle chats cost nothing.
        self._bot_events = defaultdict[tuple[str, str], dict[str, int]](dict)
        self._bot_window_ends_at = 0.0

    def check(self, tx: Tx, inbox_event: InboxEvent) -> Limited | None:
        """Count an event. Returns None if it may be handled now. A delayed event is left held in the inbox."""
        limits, event = self._services.profile.settings.message_limits, inbox_event.event
        if self._is_bot_over_limit(limits, event):
            return Limited()  # a notice would only give the bots more to answer
        if too_long := check_length(limits, event, inbox_event.caller):
            return Limited(too_long)
        line = command_line(event)
        if _STOP_COMMAND.match(line or "") or (line is not None and inbox_event.caller.is_admin):
            return None
        if self._is_over_ceiling(tx, limits, inbox_event.caller.id):
            return self._report_unread(limits, inbox_event)
        return None if inbox_event.caller.is_admin else self._apply_rate(tx, limits, inbox_event)

    def _is_bot_over_limit(self, limits: MessageLimits, event: IncomingEvent) -> bool:
        chat = event.to.platform, event.to.chat
        if not event.sender.bot:
            self._bot_events.pop(chat, None)
            return False
        if time.monotonic() >= self._bot_window_ends_at:
            self._bot_events.clear()
            self._bot_window_ends_at = time.monotonic() + BOT_WINDOW_SECONDS
        positions = self._bot_events[chat]
        position = positions.setdefault(event.id, len(positions) + 1)  # the same if its write is retried
        if position == limits.bot_turns + 1:
            log.warning("Bots in %s %s are ignored until a person speaks to the bot there", *chat)
        return position > limits.bot_turns

    def _is_over_ceiling(self, tx: Tx, limits: MessageLimits, caller: str) -> bool:
        """Once at the ceiling, a caller stays over it until half has been read, so the unread events have no gaps."""
        ceiling = (limits.waiting + 1) // 2 if caller in self._unread else limits.waiting
        if inbox_holds.count_pending(tx, caller) > ceiling:  # the count includes this event
            return True
        self._unread.pop(caller, None)
        return False

    def _report_unread(self, limits: MessageLimits, inbox_event: InboxEvent) -> Limited:
        by_conversation = self._unread.setdefault(inbox_event.caller.id, {})
        unread = by_conversation.setdefault(inbox_event.conversation, _Unread(inbox_event))
        unread.event_ids.add(inbox_event.event.id)
        notice = Phrase(
            "You reached the limit of {limit} waiting messages. Not read: {count}, from “{first}” to “{last}”. "
            "Send them again later.",
            limit=f"{limits.waiting:,}",
            count=len(unread.event_ids),
            first=self._preview(unread.first.event),
            last=self._preview(inbox_event.event),
        )
        return Limited(notice, slot=f"unread:{unread.first.id}", to=unread.first.to)

    def _preview(self, event: IncomingEvent) -> str:
        if isinstance(event, ButtonPress):
            return event.action
        text = event.text or ", ".join(attachment.name for attachment in event.attachments)
        return truncate_line(self._services.secrets.mask(text), 40)

    def _apply_rate(self, tx: Tx, limits: MessageLimits, inbox_event: InboxEvent) -> Limited | None:
        """Delay an event that is over the rate. It counts from when it was sent, so a backlog is not a flood."""
        event, caller, now = inbox_event.event, inbox_event.caller.id, time.time()
        sent_at = min(event.sent_at or now, now) if isinstance(event, IncomingMessage) else now
        delayed_until = inbox_holds.last_delayed_until(tx, caller)
        due_at = inbox_holds.next_due_time(tx, caller, max(sent_at, delayed_until or 0), limits.per_minute)
        if delayed_until is None and due_at <= now:
            inbox_holds.set_due_time(tx, inbox_event, due_at, None)
            return None
        inbox_holds.set_due_time(tx, inbox_event, due_at, Hold.RATE)
        inbox_rows.save_body(tx, inbox_event, self._services.secrets)
        tx.after_commit(self._services.get(BacklogSignal).on_event_held)
        notice = Phrase("That is over {limit} messages a minute, so the rest are read later.", limit=limits.per_minute)
        # A press always gets the notice, because only its author sees it.
        return Limited(notice if delayed_until is None or isinstance(event, ButtonPress) else "", is_delayed=True)


def check_length(limits: MessageLimits, event: IncomingEvent, caller: Caller) -> Text | None:
    """Return why a message is too long, or None if it is not. The terminal has no limit."""
    if not isinstance(event, IncomingMessage) or len(event.text) <= limits.characters or caller == OPERATOR:
        return None
    return Phrase(
        "That message was not read: it has {count} characters, and the limit is {limit}. Send it as a file.",
        count=f"{len(event.text):,}",
        limit=f"{limits.characters:,}",
    )
