"""The words that adapters and the core share. Every id is opaque to the core."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from core.base.text import Text, replace_lone_surrogates

MAX_ACTION_BYTES = 64  # Telegram's limit, the lowest of the platforms'


@dataclass(frozen=True)
class Address:
    """Where an answer goes."""

    platform: str
    chat: str
    thread: str = ""
    direct: bool = False
    reply_to: str = ""  # the message being answered
    token: str = ""  # a short-lived way to answer that the adapter was handed with a command
    person: str = field(default="", compare=False)  # set by the core, where each sender has a session of their own

    @staticmethod
    def parse(target: str) -> "Address":
        """`PLATFORM[:CHAT[:THREAD]]`, as a person or a model names a place."""
        platform, chat, thread, *_ = (*(part.strip() for part in target.split(":", 2)), "", "")
        return Address(platform.lower(), chat, thread)


@dataclass(frozen=True)
class Author:
    id: str
    name: str
    groups: tuple[str, ...] = ()  # the platform's own roles
    bot: bool = False
    anonymous: bool = False  # the id is a stand-in that several people share


@dataclass(frozen=True)
class Attachment:
    ref: str  # what the adapter needs to download it
    name: str
    media_type: str = ""
    size: int | None = None
    voice: bool = False
    pasted: bool = False  # text that the sender's client turned into a file, because it was long


@dataclass(frozen=True)
class Quote:
    """The message that someone replied to."""

    ref: str
    author: str
    text: str
    ours: bool = False
    attachments: tuple[Attachment, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", replace_lone_surrogates(self.text))


@dataclass(frozen=True)
class IncomingMessage:
    """A message or a command. The bot's own name is taken out, and a command starts with a slash."""

    id: str  # the same each time the platform delivers this event
    to: Address  # `to.reply_to` is this message
    sender: Author
    text: str
    mentioned: bool = False  # named in the text, or invoked as the platform's own kind of command
    quote: Quote | None = None
    attachments: tuple[Attachment, ...] = ()
    album: str = ""  # shared by messages that were sent as one
    opens_thread: bool = False  # said in the channel itself; `to.thread` is where the answer will start one

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", replace_lone_surrogates(self.text))


@dataclass(frozen=True)
class ButtonPress:
    id: str
    to: Address
    sender: Author
    action: str
    message: str  # the one that holds the button


IncomingEvent = IncomingMessage | ButtonPress


class Role(StrEnum):
    ADMIN = "admin"
    MEMBER = "member"


@dataclass(frozen=True)
class Caller:
    """Someone admitted. A run carries its caller into its children, cards and jobs."""

    id: str  # `platform:user`
    name: str
    role: Role

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN


CONSOLE = "console"  # the platform of terminal chats
OPERATOR = Caller(f"{CONSOLE}:operator", "user", Role.ADMIN)  # whoever runs the CLI


class ButtonStyle(StrEnum):
    PLAIN = "plain"
    GOOD = "good"
    DANGER = "danger"


@dataclass(frozen=True)
class Button:
    """Pressing it is typing `action`, a command line, so it needs no state or permissions of its own."""

    label: Text
    action: str
    tone: ButtonStyle = ButtonStyle.PLAIN

    def __post_init__(self) -> None:
        if len(self.action.encode()) > MAX_ACTION_BYTES:
            raise ValueError(f"a button's action is over {MAX_ACTION_BYTES} bytes: {self.action}")


Buttons = tuple[tuple[Button, ...], ...]


@dataclass(frozen=True)
class Post:
    """Something to show, of any length."""

    text: Text
    buttons: Buttons = ()
    files: tuple[Path, ...] = ()
