"""Where a message goes, who asked for it, and what it shows. The core treats every id as opaque."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from core.base.text import Text, replace_lone_surrogates

MAX_ACTION_BYTES = 64  # Telegram's limit, the lowest of the platforms'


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


def make_storable(record: object, *fields: str) -> None:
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
        make_storable(self, "name")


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
