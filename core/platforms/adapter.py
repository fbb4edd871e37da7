"""What an adapter owes the core. Pacing, splitting, retries and approvals are not among its duties."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from core.platforms.styled import StyledText
from core.platforms.types import Address, Attachment, ButtonStyle, IncomingEvent, IncomingMessage, Quote

FAILURE_PREFIX = "failure:"  # starts the slot of a message that says a command failed


class PlatformError(Exception):
    """An adapter fails only with one of the subclasses. Its text is logged and shown in `status`."""


class RateLimited(PlatformError):
    def __init__(self, seconds: float, *, everywhere: bool = False) -> None:
        super().__init__(f"asked to wait {seconds:g} s")
        self.seconds, self.everywhere = seconds, everywhere


class NotSent(PlatformError):
    """It certainly did not happen, and may work later."""


class MaybeSent(PlatformError):
    """It may have happened."""


class PlatformDown(MaybeSent):
    """It probably did not happen, because the platform is down. It is tried until the platform is back."""


class Rejected(PlatformError):
    """It did not happen, and asking again will not help."""


class MessageGone(Rejected):
    """The message to edit no longer exists, or can no longer be edited."""


class CallKind(Enum):
    SEND = auto()
    EDIT = auto()
    DELETE = auto()
    UPLOAD = auto()
    STREAM_START = auto()
    STREAM_GROW = auto()
    STREAM_END = auto()
    TYPING = auto()
    REACT = auto()


class RateScope(Enum):
    """What shares an allowance, from the narrowest to the broadest."""

    THREAD = 1  # each thread, and the chat outside its threads
    CHAT = 2
    GROUP = 3  # each chat that is not direct
    BOT = 4


@dataclass(frozen=True)
class RateLimit:
    count: int
    seconds: float
    scope: RateScope
    calls: frozenset[CallKind]
    token_bucket: bool = False  # a bucket that refills evenly, rather than a sliding window


@dataclass(frozen=True)
class Limits:
    max_characters: int  # no message holds more; `fits` has the last word
    rate_limits: tuple[RateLimit, ...] = ()
    dedup_seconds: float = 0  # seconds in which a second send under one key returns the first message
    streams_are_drafts: bool = False  # a native stream leaves no message, so the answer is then sent as usual
    append_only: bool = False  # what is final cannot be changed, so the adapter is told when a preview becomes final
    streaming: Mapping[str, object] = field(default_factory=dict)  # values that replace the `streaming` settings
    typing_seconds: float = 5
    max_download_bytes: int = 20 * 2**20
    max_upload_bytes: int = 10 * 2**20
    command_prefix: str = "/"  # what a typed command starts with, where the platform keeps most slashes for itself


@dataclass(frozen=True)
class RenderedButton:
    """A button, ready to draw."""

    label: str
    action: str
    tone: ButtonStyle = ButtonStyle.PLAIN


@dataclass(frozen=True)
class OutgoingMessage:
    """One message, known to fit."""

    body: StyledText
    buttons: tuple[tuple[RenderedButton, ...], ...] = ()
    unfinished: bool = field(default=False, compare=False)  # a preview, which an adapter may refuse
    slot: str = field(default="", compare=False)  # its place in the chat


@dataclass(frozen=True)
class Receipt:
    admitted: bool
    notice: str = ""  # why a press did nothing, for the eyes of whoever pressed


class AdapterHost(Protocol):
    """The core, as one adapter sees it."""

    async def accept(self, event: IncomingEvent) -> Receipt:
        """Returns once the event is on disk, or is one to ignore. Calls are stored in the order they were made."""

    def on_connected(self, bot_name: str) -> None:
        """Events are flowing."""

    def on_disconnected(self, cause: str) -> None:
        """Events are not flowing, and the adapter is still trying."""

    async def load_state(self, prefix: str = "") -> dict[str, str]:
        """What `note` stored, in this process or an earlier one."""

    async def save_state(self, key: str, value: str | None) -> None:
        """Remember something across restarts. None forgets it."""


class Adapter(Protocol):
    """Translates for one platform. Sending must work before and without `listen`."""

    limits: Limits

    async def listen(self, host: AdapterHost) -> None:
        """Run until cancelled, and acknowledge an event only after `link.accept` returns.

        After a `PlatformError` the core calls it again, with back-off.
        """

    def fits(self, body: StyledText) -> bool:
        """Whether this text, once rendered, goes in one message."""

    async def send(self, to: Address, message: OutgoingMessage, *, key: str) -> str:
        """Return the message's ref. `key` has at most 25 characters and stays the same across retries."""

    async def close(self) -> None: ...


@runtime_checkable
class LocalChat(Protocol):
    """One chat, at this process's own terminal. Other processes serve the platform's other chats."""

    address: Address
    run_options: Mapping[str, Any]  # fields of `Work` for the turns that start there, such as the workspace


def can_deliver(adapter: Adapter | None, to: Address) -> bool:
    return adapter is not None and not (isinstance(adapter, LocalChat) and adapter.address.chat != to.chat)


def is_append_only(adapter: Adapter | None) -> bool:
    return adapter is not None and adapter.limits.append_only


@runtime_checkable
class EditsMessages(Protocol):
    async def edit(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        """An edit that changes nothing succeeds."""

    async def delete(self, to: Address, ref: str) -> None:
        """Deleting what is already gone succeeds."""


@runtime_checkable
class FindsSentMessages(Protocol):
    async def find_sent(self, to: Address, key: str, since: float) -> str | None:
        """The message that a doubtful send left, or None if there certainly is none."""


@runtime_checkable
class StreamsMessages(Protocol):
    """The platform's own way to show an answer growing. After `Refused`, the core falls back to edits."""

    def can_stream(self, to: Address) -> bool: ...

    async def start_stream(self, to: Address, body: StyledText, *, key: str) -> str | None:
        """Return the ref of the lasting message that this made, or None if it is a draft that vanishes by itself."""

    async def update_stream(self, to: Address, ref: str | None, body: StyledText, *, key: str) -> None:
        """`body` is the whole text so far."""

    async def end_stream(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        """Leave an ordinary message that shows `page`, even if the stream was started by an earlier process."""


@runtime_checkable
class SendsTyping(Protocol):
    async def send_typing(self, to: Address) -> None: ...


class Reaction(Enum):
    SEEN = auto()
    DONE = auto()
    FAILED = auto()


@runtime_checkable
class SendsReactions(Protocol):
    async def react(self, to: Address, reaction: Reaction) -> None:
        """Mark the message `to.reply_to`, in place of any earlier mark."""


@runtime_checkable
class UploadsFiles(Protocol):
    async def upload(self, to: Address, file: Path, *, key: str) -> str: ...


@runtime_checkable
class DownloadsFiles(Protocol):
    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        """Refuse once more than `limit` bytes have come."""


@runtime_checkable
class ReadsHistory(Protocol):
    async def messages_before(self, message: IncomingMessage, limit: int) -> Sequence[Quote]:
        """What the room said since the bot last spoke there, oldest first."""


@dataclass(frozen=True)
class MenuItem:
    name: str
    summary: str
    usage: str  # its arguments; empty if it takes none


@runtime_checkable
class HasMenu(Protocol):
    async def set_menu(self, items: Sequence[MenuItem]) -> None:
        """The most important come first, for platforms that take only so many."""
