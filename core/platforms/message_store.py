"""The interface through which the core keeps the messages of a platform that has no server to keep them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from core.platforms.adapter import RenderedButton
from core.platforms.incoming import Attachment
from core.platforms.styled import StyledText
from core.platforms.types import Address, Author


@dataclass(frozen=True)
class StoredMessage:
    """A message in a private chat, as it is shown now."""

    ref: str  # letters and digits; unique among all chats
    to: Address
    sent_at: float
    body: StyledText
    author: Author | None = None  # None for the bot
    buttons: tuple[tuple[RenderedButton, ...], ...] = ()
    files: tuple[Attachment, ...] = ()  # each one's `ref` is the message's, a dash and a number
    reaction: str = ""  # the bot's


class MessageStore(Protocol):
    """Keeps each message for as long as its session. A call that fails for a passing reason raises `NotSent`."""

    async def add(self, message: StoredMessage, person: str, contents: Sequence[bytes] = ()) -> None:
        """Add a message to a person's chat, with the contents of its files. One that is there already stays as it is.

        Raise `Rejected` if there is no such person, or no room for the files.
        """

    async def change(self, ref: str, **fields: Any) -> bool:
        """Replace some of a message's fields. Returns False if there is no such message."""

    async def delete(self, ref: str) -> None: ...

    async def list_unread(self) -> list[StoredMessage]:
        """Return the oldest of people's messages that have not been marked as read."""

    async def mark_read(self, ref: str) -> None: ...

    def path_of(self, file: Attachment) -> Path: ...


@runtime_checkable
class UsesMessageStore(Protocol):
    """An adapter that needs its messages kept. `store` is set as soon as it has been built."""

    store: MessageStore | None
