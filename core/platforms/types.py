"""The types that adapters and the core exchange. The core treats every id as opaque."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from core.base.text import Text, replace_lone_surrogates

MAX_ACTION_BYTES = 64  # Telegram's limit, the lowest of the platforms'
SIGN_IN_FRAGMENT = "#link="  # in a link that signs someone in to the web page, this comes before the code
_SIGN_IN_CODE = re.compile(rf"(?<={SIGN_IN_FRAGMENT})[0-9a-f]{{48}}")


@dataclass(frozen=True)
class Address:
    """Where a message is sent: a chat on a platform, and optionally a thread and a message to reply to."""

    platform: str
    chat: str
    thread: str = ""
    direct: bool = False  # a private chat with one person
    reply_to: str = ""  # the message being answered
    token: str = ""  # a short-lived reply token that the platform sent with a command
    person: str = field(default="", compare=False)  # set by the core, where each author has a separate session
    asker: str = field(default="", compare=False)  # set by the core: the caller, who is told if a post here fails
    private_thread: bool = field(default=False, compare=False)  # the thread has fewer readers than its chat
    server: str = field(default="", compare=False)  # the Discord server that has the chat, if the adapter says

    @property
    def label(self) -> str:
        """The chat, in the form that `parse` reads."""
        return f"{self.platform}:{self.chat}"

    @staticmethod
    def parse(target: str) -> "Address":
        """Parse `PLATFORM[:CHAT[:THREAD]]`, the form in which a person or a model names a destination.

        A chat's id has no colon, unless it starts with `!`. Then it may end in a server's name and port, and its
        threads' ids start with `$`.
        """
        platform, _, rest = target.partition(":")
        chat, _, thread = rest.partition(":")
        if rest.lstrip().startswith("!"):
            chat = rest.partition(":$")[0]
            thread = rest[len(chat) + 1 :]
        return Address(platform.strip().lower(), chat.strip(), thread.strip())


def _make_storable(record: object, *fields: str) -> None:
    """Repair text that a person chose. Cutting it can leave half an emoji, which would make its message unreadable."""
    for name in fields:
        object.__setattr__(record, name, replace_lone_surrogates(getattr(record, name)))


@dataclass(frozen=True)
class Author:
    """Who wrote a message or pressed a button, as the platform reports it."""

    id: str
    name: str
    groups: tuple[str, ...] = ()  # the platform's own roles
    bot: bool = False
    anonymous: bool = False  # the id is a stand-in that several people share
    platform: str = ""  # on the web page: the platform that `id` belongs to, where they asked to sign in

    def __post_init__(self) -> None:
        _make_storable(self, "name")


@dataclass(frozen=True)
class Attachment:
    """A file attached to an incoming message, not yet downloaded."""

    ref: str  # what the adapter needs to download it
    name: str
    media_type: str = ""
    size: int | None = None
    voice: bool = False
    pasted: bool = False  # text that the author's client turned into a file, because it was long

    def __post_init__(self) -> None:
        _make_storable(self, "name", "media_type")


@dataclass(frozen=True)
class Quote:
    """An earlier message, such as the one that someone replied to."""

    ref: str
    author: str
    text: str
    ours: bool = False  # the bot wrote it
    attachments: tuple[Attachment, ...] = ()
    # These are set for a message that was read from a chat's history.
    author_id: str = ""
    sent_at: float = 0
    thread: str = ""
    link: str = ""  # a web address that shows the message

    def __post_init__(self) -> None:
        _make_storable(self, "text", "author")
        # Quotes are shown to the model, which must not be able to pass on a sign-in link.
        object.__setattr__(self, "text", _SIGN_IN_CODE.sub("…", self.text))


@dataclass(frozen=True)
class IncomingMessage:
    """A message or a command. Mentions of the bot are removed from the text, and a command starts with a slash."""

    id: str  # the same each time the platform delivers this event
    to: Address  # `to.reply_to` is this message
    sender: Author
    text: str
    mentioned: bool = False  # the bot was mentioned, or invoked with a native slash command
    quote: Quote | None = None
    attachments: tuple[Attachment, ...] = ()
    album: str = ""  # shared by messages that were sent as one
    opens_thread: bool = False  # posted outside any thread; the answer will start the thread `to.thread`
    to_someone_else: bool = False  # it starts with a mention of another person or group
    sent_at: float = field(default=0, compare=False)  # by the platform's clock; 0 if it gives no time
    edited_at: float = 0  # set if this event is an edit of the message with the same `id`

    def __post_init__(self) -> None:
        _make_storable(self, "text")


@dataclass(frozen=True)
class ButtonPress:
    """A press of a button on one of the bot's messages."""

    id: str
    to: Address
    sender: Author
    action: str
    message: str  # the ref of the message that has the button

    def __post_init__(self) -> None:
        _make_storable(self, "action")  # a client can send one that no button has


IncomingEvent = IncomingMessage | ButtonPress


class Role(StrEnum):
    ADMIN = "admin"
    MEMBER = "member"


@dataclass(frozen=True)
class Caller:
    """An admitted person with a role. A run passes its caller on to its subagents, cards and jobs."""

    id: str  # `platform:user`
    name: str
    role: Role

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN


CONSOLE = "console"  # the platform of terminal chats
OPERATOR = Caller(f"{CONSOLE}:operator", "user", Role.ADMIN)  # whoever runs the CLI
WEB = "web"  # the platform of the web page's chat


def governing_chat(person: str, at: Address) -> Address:
    """Return the chat whose settings give a person their role, commands and tools at `at`.

    That is `at` itself, except on the web page, where people have what they have in private on their own platform.
    """
    return Address(person.partition(":")[0], "", direct=True) if at.platform == WEB else at


class ButtonStyle(StrEnum):
    PLAIN = "plain"
    GOOD = "good"
    DANGER = "danger"


@dataclass(frozen=True)
class Button:
    """A button that runs the command line `action` as if it were typed, so it needs no state or permissions."""

    label: Text
    action: str
    tone: ButtonStyle = ButtonStyle.PLAIN

    def __post_init__(self) -> None:
        if len(self.action.encode()) > MAX_ACTION_BYTES:
            raise ValueError(f"a button's action is over {MAX_ACTION_BYTES} bytes: {self.action}")


Buttons = tuple[tuple[Button, ...], ...]


@dataclass(frozen=True)
class Post:
    """Something to show in a chat. It can have any length: delivery splits it into messages."""

    text: Text
    buttons: Buttons = ()
    files: tuple[Path, ...] = ()
