"""Room events. A homeserver does not check what is in an event's content, so every field is read with `get`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, TypeVar

Json = dict[str, Any]
T = TypeVar("T")

MESSAGE, REACTION, ENCRYPTED, MEMBER = "m.room.message", "m.reaction", "m.room.encrypted", "m.room.member"
STICKER, POLL = "m.sticker", "org.matrix.msc3381.poll.start"
RELATES_TO = "m.relates_to"
THREAD, EDIT, ANNOTATION = "m.thread", "m.replace", "m.annotation"
ACTIONS = "talaria.actions"  # in each message that Talaria sends: what its reactions do, by their keys
MAX_TIMESTAMP_MS = 253_370_764_800_000  # the year 9999; a sender's homeserver may claim a time that is no date


def get(data: object, kind: type[T], *path: str) -> T:
    """Return the value at `path`. If it is missing or of another type, return the empty value of `kind`."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, kind) else kind()


class Undecryptable(Exception):
    """The bot does not have the key for an event."""


@dataclass(frozen=True)
class Event:
    """One event in a room's timeline."""

    room: str
    id: str
    sender: str
    type: str
    content: Json
    sent_at: float
    unsigned: Json  # what the homeserver adds
    state_key: str = ""

    @staticmethod
    def parse(room: str, raw: Json) -> Event:
        return Event(
            room,
            get(raw, str, "event_id"),
            get(raw, str, "sender"),
            get(raw, str, "type"),
            get(raw, dict, "content"),
            min(max(0, get(raw, int, "origin_server_ts")), MAX_TIMESTAMP_MS) / 1000,
            get(raw, dict, "unsigned"),
            get(raw, str, "state_key"),
        )

    @property
    def is_redacted(self) -> bool:
        return not self.content

    @property
    def reply_to(self) -> str:
        return _event_id(get(self.content, str, RELATES_TO, "m.in_reply_to", "event_id"))

    def related(self, relation: str) -> str:
        """Return the id of the event to which this one has that relation, or an empty string."""
        has_relation = get(self.content, str, RELATES_TO, "rel_type") == relation
        return _event_id(get(self.content, str, RELATES_TO, "event_id")) if has_relation else ""

    def is_membership(self, user: str, membership: str) -> bool:
        """Return whether this event changed the user's membership to this one. A new display name does not."""
        before = get(self.unsigned, str, "prev_content", "membership")
        is_theirs = self.type == MEMBER and self.state_key == user
        return is_theirs and get(self.content, str, "membership") == membership != before

    def with_edit(self, edit: Event) -> Event:
        """Return this event as edited. Only its sender can edit it, and an edit cannot move it to another thread."""
        content = get(edit.content, dict, "m.new_content")
        if not content or self.is_redacted or (edit.sender, edit.related(EDIT)) != (self.sender, self.id):
            return self
        return replace(self, content=content | {RELATES_TO: get(self.content, dict, RELATES_TO)})


def _event_id(text: str) -> str:
    return text if text.startswith("$") and text.isascii() and len(text) <= 255 else ""
