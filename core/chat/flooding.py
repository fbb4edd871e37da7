"""Limits on how much one person, or a pair of bots, can ask."""

import logging
import math
import re
import time
from collections import defaultdict

from core.chat.routing import command_line
from core.chat.visit import Visit
from core.chat.vocabulary import OPERATOR, Said
from core.settings.chat import MessageLimits
from core.text import Phrase, Text

log = logging.getLogger(__name__)

_STOP = re.compile(r"stop(?![\w-])", re.IGNORECASE)


class _Tally:
    """Counts that all start again together, so that those who have gone quiet take no memory."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._ends_at = seconds, 0.0
        self._events = defaultdict[object, dict[str, int]](dict)

    @property
    def seconds_left(self) -> int:
        return math.ceil(self._ends_at - time.monotonic())

    def add(self, key: object, event: str) -> int:
        """The event's place in the count. One that is stored again, because the disk failed, keeps its place."""
        if self.seconds_left <= 0:
            self._events.clear()
            self._ends_at = time.monotonic() + self._seconds
        return self._events[key].setdefault(event, len(self._events[key]) + 1)

    def forget(self, key: object) -> None:
        self._events.pop(key, None)


class Floodgate:
    def __init__(self) -> None:
        self._by_person, self._bots_by_chat = _Tally(60), _Tally(3600)

    def objection(self, limits: MessageLimits, visit: Visit) -> Text | None:
        """Why the event is turned away, if it is. Empty when saying so would only add to the flood."""
        event, chat = visit.event, (visit.to.platform, visit.to.chat)
        if not event.sender.bot:
            self._bots_by_chat.forget(chat)
        elif (excess := self._bots_by_chat.add(chat, event.id) - limits.bot_turns) > 0:
            if excess == 1:
                log.warning("Bots in %s %s are ignored until a person speaks to the bot there", *chat)
            return ""
        is_counted = not visit.caller.is_admin
        if is_counted and (excess := self._by_person.add(visit.caller.id, event.id) - limits.per_minute) > 0:
            if _STOP.match(command_line(event) or ""):
                return None
            notice = Phrase(
                "Message not accepted: the limit is {limit} messages a minute. Try again in {seconds} seconds.",
                limit=limits.per_minute,
                seconds=self._by_person.seconds_left,
            )
            return notice if excess == 1 else ""
        return too_long(limits, visit)


def too_long(limits: MessageLimits, visit: Visit) -> Text | None:
    if not isinstance(visit.event, Said) or len(visit.event.text) <= limits.characters or visit.caller == OPERATOR:
        return None
    return Phrase(
        "That message was not read: it has {count} characters, and the limit is {limit}. Send it as a file.",
        count=f"{len(visit.event.text):,}",
        limit=f"{limits.characters:,}",
    )
