"""Audiences: who may see something. Every run and every stored thing has exactly one."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from core.base.text import Phrase, Text, code
from core.platforms.types import OPERATOR, Address


class AudienceKind(StrEnum):
    PERSON = "person"
    ROOM = "room"  # a group or channel with its public threads, or one private thread
    TEAM = "team"  # everyone who is admitted


@dataclass(frozen=True)
class Audience:
    """One person, one room, or the whole team."""

    kind: AudienceKind
    id: str = ""  # `platform:user`, `platform:chat`, or `platform:chat:thread` for a private thread

    @staticmethod
    def person(person: str) -> Audience:
        return Audience(AudienceKind.PERSON, person)

    @staticmethod
    def room(at: Address) -> Audience:
        thread = f":{at.thread}" if at.private_thread else ""
        return Audience(AudienceKind.ROOM, f"{at.platform}:{at.chat}{thread}")

    @staticmethod
    def of(at: Address | None, person: str) -> Audience:
        """Return who reads what is said to `person` at this address. With no address, only that person does."""
        return Audience.person(person) if at is None or at.direct else Audience.room(at)

    @staticmethod
    def from_key(key: str) -> Audience:
        kind, _, rest = key.partition(":")
        return Audience(AudienceKind(kind), rest)

    @property
    def key(self) -> str:
        """The stored form, such as `room:slack:C042` or `team`."""
        return f"{self.kind}:{self.id}" if self.id else self.kind.value

    @property
    def is_person(self) -> bool:
        return self.kind is AudienceKind.PERSON

    @property
    def readable(self) -> tuple[Audience, ...]:
        """The audiences whose things may be shown to this one: its own and the team's.

        This is the one rule that keeps rooms and people apart. Every store and tool goes through it, or through
        `can_read`.
        """
        return (self, TEAM)

    def can_read(self, owner: Audience) -> bool:
        """Return whether something that belongs to `owner` may be shown to this audience."""
        return owner in self.readable


TEAM = Audience(AudienceKind.TEAM)
TERMINAL = Audience.person(OPERATOR.id)


def describe(audience: Audience) -> Text:
    """Name an audience for someone who is about to share something with it."""
    return Phrase("the whole team") if audience == TEAM else code(audience.id)
