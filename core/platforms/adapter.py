"""The interface between the core and a platform's adapter.

An adapter implements `Adapter`, and whichever optional protocols its platform supports. Rate limiting, splitting,
retries and approvals are done by the core.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, Literal

# Before Python 3.12, `isinstance` with a `typing.Protocol` lists its members anew on each call.
from typing_extensions import Protocol, runtime_checkable

from core.base.text import Text
from core.platforms.incoming import Attachment, IncomingEvent, Quote
from core.platforms.styled import StyledText
from core.platforms.types import Address, Author, ButtonStyle

FAILURE_PREFIX = "failure:"  # starts the slot of a message that says a command failed


class PlatformError(Exception):
    """A failed platform call. An adapter raises only the subclasses. The text is logged and shown in `status`."""


class RateLimited(PlatformError):
    """The platform asked for a pause of `seconds`: in this chat, or with `everywhere` in all of the bot's chats."""

    def __init__(self, seconds: float, *, everywhere: bool = False) -> None:
        super().__init__(f"asked to wait {seconds:g} s")
        self.seconds, self.everywhere = seconds, everywhere


class NotSent(PlatformError):
    """The call certainly had no effect, and may succeed later."""


class MaybeSent(PlatformError):
    """The call may or may not have taken effect."""


class Rejected(PlatformError):
    """The call had no effect, and repeating it at once will not help."""


class NoAccess(Rejected):
    """The bot may not post in this chat now: it was removed, blocked or muted. That may pass."""


class MessageGone(Rejected):
    """The message to edit no longer exists, or can no longer be edited."""


class CallKind(Enum):
    """The kinds of platform call that a rate limit can apply to."""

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
    """Which calls share a rate limit, from the narrowest scope to the broadest."""

    THREAD = 1  # each thread, and the chat outside its threads
    CHAT = 2
    GROUP = 3  # each chat that is not direct
    BOT = 4


@dataclass(frozen=True)
class RateLimit:
    """At most `count` calls of the given kinds in `seconds`, in each `scope`."""

    count: int
    seconds: float
    scope: RateScope
    calls: frozenset[CallKind]
    token_bucket: bool = False  # True if permits refill at an even rate, False for a sliding window


@dataclass(frozen=True)
class Limits:
    """What a platform allows and how it behaves. The core reads this instead of testing the platform's name."""

    max_characters: int  # an upper bound for one message; `Adapter.fits` decides exactly
    rate_limits: tuple[RateLimit, ...] = ()
    dedup_seconds: float = 0  # seconds in which a second send under one key returns the first message
    streams_are_drafts: bool = False  # a native stream leaves no message, so the answer is then sent as usual
    append_only: bool = False  # final text cannot be edited, so the adapter is told when a preview becomes final
    streaming: Mapping[str, object] = field(default_factory=dict)  # values that replace the `streaming` settings
    typing_seconds: float = 5  # how long the platform shows one typing indicator
    max_download_bytes: int = 20 * 2**20
    max_upload_bytes: int = 10 * 2**20
    backfills_channels: bool = False  # a channel is one conversation, so a mention there gets the messages before it
    mentions: bool = False  # the adapter renders `Style.MENTION`; any other gets the name as plain text
    messages_start_threads: bool = False  # any message in a room can start a thread, whose id is the message's ref
    lists_threads_by_start: bool = False  # history shows no sign of a new reply in a thread that began earlier
    opens_threads: bool = False  # a mention in a channel starts a thread, and so a session
    command_prefix: str = "/"  # starts a typed command; not "/" where the platform intercepts slash commands


@dataclass(frozen=True)
class RenderedButton:
    """A button whose label has been translated and is plain text."""

    label: str
    action: str
    tone: ButtonStyle = ButtonStyle.PLAIN


@dataclass(frozen=True)
class OutgoingMessage:
    """One platform message, which is known to fit the platform's limits."""

    body: StyledText
    buttons: tuple[tuple[RenderedButton, ...], ...] = ()
    unfinished: bool = field(default=False, compare=False)  # a preview, which an adapter may reject
    slot: str = field(default="", compare=False)  # the name of its place in the chat


@dataclass(frozen=True)
class Receipt:
    """The core's response to an incoming event."""

    admitted: bool  # the author is allowed to use the bot
    notice: str = ""  # why a button press had no effect; shown only to the person who pressed


class AdapterHost(Protocol):
    """The interface through which an adapter calls the core."""

    async def accept(self, event: IncomingEvent) -> Receipt:
        """Hand over an event, and return once it is on disk or is known to be ignored.

        Events are stored in the order of the calls.
        """

    async def admits(self, author: Author, at: Address) -> bool | None:
        """Return whether this person may use the bot in this chat, or may ask for a pairing code there.

        None means that this is not known yet, as during `talaria setup`.
        """

    def translate(self, text: Text) -> str:
        """Return a notice of the adapter's own in the platform's language, as plain text."""

    def on_connected(self, bot_name: str) -> None:
        """Report that events are being received."""

    def on_disconnected(self, cause: str) -> None:
        """Report that events are not being received, and that the adapter is still trying to connect."""

    async def load_state(self, prefix: str = "") -> dict[str, str]:
        """Return the saved values whose keys start with `prefix`, including those that earlier processes saved."""

    async def save_state(self, key: str, value: str | None) -> None:
        """Save a value that must survive a restart. None deletes it."""


class Adapter(Protocol):
    """Translates between the core and one platform. Sending must work before and without `listen`."""

    limits: Limits

    async def listen(self, host: AdapterHost) -> None:
        """Receive events until cancelled. Acknowledge an event only after `host.accept` returns.

        After a `PlatformError` the core calls this again, with backoff.
        """

    def fits(self, body: StyledText) -> bool:
        """Return whether this text, once rendered, fits in one message."""

    async def send(self, to: Address, message: OutgoingMessage, *, key: str) -> str:
        """Send a message and return its ref, the platform's id for it.

        `key` is an idempotency key: it has at most 25 characters and stays the same across retries.
        """

    async def close(self) -> None: ...


class LocalChat:
    """The base of an adapter that serves one chat, at this process's terminal. Other processes serve the others."""

    address: Address
    run_options: Mapping[str, Any]  # fields of `RunSpec` for the turns that start there, such as the workspace


def can_deliver(adapter: Adapter | None, to: Address) -> bool:
    """Return whether this process's adapter is the one that serves `to`."""
    return adapter is not None and not (isinstance(adapter, LocalChat) and adapter.address.chat != to.chat)


def is_append_only(adapter: Adapter | None) -> bool:
    return adapter is not None and adapter.limits.append_only


@runtime_checkable
class EditsMessages(Protocol):
    """An adapter that can edit and delete the bot's messages. Previews need this."""

    async def edit(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        """Replace a message's content. An edit that changes nothing must succeed."""

    async def delete(self, to: Address, ref: str) -> None:
        """Delete a message. Deleting one that is already gone must succeed."""


@runtime_checkable
class FindsSentMessages(Protocol):
    """An adapter that can check whether an unconfirmed send arrived."""

    async def find_sent(self, to: Address, key: str, since: float) -> str | None:
        """Return the ref of the message that was sent with `key` after `since`, or None if there certainly is none."""


@runtime_checkable
class StreamsMessages(Protocol):
    """An adapter with native streaming of a growing answer. After `Rejected`, the core falls back to edits."""

    def can_stream(self, to: Address) -> bool: ...

    async def start_stream(self, to: Address, body: StyledText, *, key: str) -> str | None:
        """Start a stream. Return the ref of the message that it creates, or None for a draft that expires by itself."""

    async def update_stream(self, to: Address, ref: str | None, body: StyledText, *, key: str) -> None:
        """Show more text. `body` is the whole text so far."""

    async def end_stream(self, to: Address, ref: str, message: OutgoingMessage) -> None:
        """Turn the stream into an ordinary message with this content, even if an earlier process started it."""


@runtime_checkable
class SendsTyping(Protocol):
    """An adapter that can show a typing indicator."""

    async def send_typing(self, to: Address) -> None: ...


@runtime_checkable
class ClearsTyping(Protocol):
    """An adapter whose typing indicator stays for long unless it is cleared."""

    async def clear_typing(self, to: Address) -> None: ...


class Reaction(Enum):
    """The status of a person's message, which the bot shows as a reaction to it."""

    SEEN = auto()
    DONE = auto()
    FAILED = auto()


@runtime_checkable
class SendsReactions(Protocol):
    """An adapter that can react to messages."""

    async def react(self, to: Address, reaction: Reaction) -> None:
        """React to the message `to.reply_to`, replacing the bot's earlier reaction."""


Emoji = Literal["👍", "👎", "👌", "👀", "🎉", "❤", "🙏", "😁", "🤔"]  # Telegram takes only certain ones


@runtime_checkable
class AddsReactions(Protocol):
    """An adapter that can answer a message with an emoji."""

    async def add_reaction(self, to: Address, emoji: Emoji) -> None:
        """React to the message `to.reply_to`, replacing the reaction for `Reaction.SEEN`."""


@runtime_checkable
class UploadsFiles(Protocol):
    """An adapter that can send files."""

    async def upload(self, to: Address, file: Path, *, key: str) -> str:
        """Send a file and return the ref of its message."""


@runtime_checkable
class DownloadsFiles(Protocol):
    """An adapter that can download attachments."""

    async def download(self, attachment: Attachment, target: Path, *, limit: int) -> None:
        """Save an attachment to `target`. Raise `Rejected` once more than `limit` bytes have arrived."""


@dataclass(frozen=True)
class HistoryWindow:
    """The latest `limit` messages that were sent between two times, both included."""

    limit: int
    since: float = 0
    until: float | None = None
    max_threads: int = 0  # in a chat, also read this many of its public threads, the most recently active first

    def select(self, messages: Iterable[Quote]) -> list[Quote]:
        """Return the messages that are in this window, each once, oldest first. Equal times keep their order."""
        until = math.inf if self.until is None else self.until
        inside = {message.ref: message for message in messages if self.since <= message.sent_at <= until}
        return sorted(inside.values(), key=lambda message: message.sent_at)[-self.limit :]


@runtime_checkable
class ReadsHistory(Protocol):
    """An adapter that can read a chat's earlier messages. For any other, the core keeps what it hears in rooms."""

    async def read_history(self, at: Address, window: HistoryWindow) -> Sequence[Quote]:
        """Return messages of a chat, or of `at.thread` with its first message, oldest first. The bot's are included.

        Raise `Rejected` if the thread is not in this chat, or is private and `at.private_thread` is not set.
        """


@dataclass(frozen=True)
class RoomInfo:
    """What a platform says about a group or channel."""

    name: str = ""
    problem: str = ""  # for the model: why the bot misses messages there, and what would cure that
    link: str = ""  # a message's web address, with `{ref}` in it; used for the history that the core keeps


@runtime_checkable
class DescribesRooms(Protocol):
    """An adapter that can look up a group or channel."""

    async def describe_room(self, room: Address) -> RoomInfo: ...


@dataclass(frozen=True)
class Membership:
    """A person's standing in a room that they are in."""

    roles: tuple[str, ...] = ()  # as in `Author.groups`
    reads_history: bool = True  # false if they see only the messages that arrive while they watch


@runtime_checkable
class FindsMembers(Protocol):
    """An adapter that can ask whether a person is in a room."""

    async def find_member(self, room: Address, user: str) -> Membership | None:
        """Return None if the platform says that the user is not there now. Raise if it cannot say.

        `room.thread` is set only for a private thread.
        """


@runtime_checkable
class HasPrivateThreads(Protocol):
    """An adapter on whose platform a thread can have fewer readers than its chat."""

    def is_public_thread(self, at: Address) -> bool:
        """Return whether the thread is known to have its chat's readers. Makes no call, and may run on any thread."""


@dataclass(frozen=True)
class MenuItem:
    """One command in a platform's command menu."""

    name: str
    summary: str
    usage: str  # its arguments; empty if it takes none


@runtime_checkable
class HasMenu(Protocol):
    """An adapter that can publish a command menu."""

    async def set_menu(self, items: Sequence[MenuItem]) -> None:
        """Replace the menu. The most important items come first, for platforms that limit their number."""
