"""Whether an event is meant for the bot, and which conversation it belongs to."""

import re

from core.chat.vocabulary import Incoming, Pressed
from core.settings.root import Settings

_COMMAND = re.compile(r"\s*[/／]([^\W\d][\w-]*(?:\s.*)?)", re.DOTALL)  # `/etc/hosts is wrong` is not one


def command_line(event: Incoming) -> str | None:
    """Without its slash."""
    if isinstance(event, Pressed):
        return event.action.removeprefix("/")
    return found[1] if (found := _COMMAND.fullmatch(event.text)) else None


def is_addressed(settings: Settings, event: Incoming) -> bool:
    platform = settings.platform(event.to.platform)
    if isinstance(event, Pressed) or event.to.direct or event.mentioned or not platform.require_mention:
        return True
    is_reply = event.quote is not None and event.quote.ours
    return is_reply or any(pattern.search(event.text) for pattern in platform.mention_patterns)


def conversation_of(settings: Settings, event: Incoming) -> str:
    to = event.to
    person = event.sender.id if settings.group_sessions_per_user and not to.direct else ""
    return "|".join((to.platform, to.chat, to.thread, person))
