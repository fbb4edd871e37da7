"""A command is a typed function. One definition serves the terminal and every chat, with its help and its role.

After the context, positional parameters are positional arguments and keyword-only ones are flags. Each may be a `str`,
`int`, `float`, `Path` or `Literal`, optional, or a list of one of those; a flag may also be a `bool`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from core.base.text import Phrase, Text
from core.platforms.audience import Audience
from core.platforms.types import Buttons, Caller, Role
from core.services import Services
from core.settings.profiles import Profile

if TYPE_CHECKING:
    from core.sessions.inbox_event import InboxEvent


class Surface(Flag):
    """Where a command can be used."""

    CHAT = auto()
    CLI = auto()
    BOTH = CHAT | CLI


@dataclass(frozen=True)
class Arg:
    """Optional detail for a parameter, given with `Annotated`."""

    help: str = ""
    flags: tuple[str, ...] = ()  # other names for the flag, such as `-y`
    metavar: str | None = None
    joined: bool = False  # takes the words up to the next flag, so that a title or a body needs no quotes
    many: bool = False  # a list flag that takes several values at once: `--ids A B`
    verbatim: bool = False  # everything after the command's name, as typed; it must be the only parameter


RestOfLine = Annotated[str, Arg(joined=True)]
Verbatim = Annotated[str, Arg(verbatim=True)]


@dataclass(frozen=True)
class Reply:
    """What a command returns. The surface that ran it prints or sends it."""

    text: Text = ""  # if empty, nothing is sent
    data: object = None  # what `--json` prints
    buttons: Buttons = ()
    files: tuple[Path, ...] = ()
    exit_code: int = 0
    warnings: tuple[Text, ...] = ()  # they go to stderr in the terminal, so that `--json` stays JSON
    in_place: bool = False  # after a button press, replace the message that held the button


def _discard(reply: Reply) -> None:
    pass


@dataclass(frozen=True)
class CommandContext:
    """Who is running a command, and where. It is every command's first argument."""

    services: Services
    caller: Caller
    inbox_event: InboxEvent | None = None  # None outside a chat
    show: Callable[[Reply], None] = _discard  # shows output before the reply, for slow or watching commands

    @property
    def surface(self) -> Surface:
        return Surface.CHAT if self.inbox_event else Surface.CLI

    @property
    def audience(self) -> Audience:
        """Who sees the reply. The terminal is its operator's private place."""
        return self.inbox_event.audience if self.inbox_event else Audience.person(self.caller.id)

    @property
    def in_private(self) -> bool:
        """Whether only the caller will see the reply."""
        return self.audience.is_person

    @property
    def profile(self) -> Profile:
        """The profile that answers where the command was given. A room can have its own."""
        return self.inbox_event.profile(self.services) if self.inbox_event else self.services.profile

    @property
    def chat(self) -> InboxEvent:
        """The inbox event that ran the command. Use this only in commands that are limited to chat."""
        assert self.inbox_event is not None
        return self.inbox_event


Handler = Callable[..., Awaitable[Reply]]


@dataclass(frozen=True)
class Command:
    """A command's function, with its name and who may run it where. `@command` creates one."""

    path: str
    function: Handler
    role: Role
    on: Surface
    aliases: tuple[str, ...]  # whole paths
    hidden: bool  # left out of help and menus

    @property
    def summary(self) -> str:
        return (self.function.__doc__ or "").strip().partition("\n")[0]


def translatable(help_text: str) -> Text:
    """Wrap help text, from a docstring or an `Arg`, so that it is looked up in the translation catalogues."""
    if not help_text:
        return ""
    return Phrase(help_text.replace("{", "{{").replace("}", "}}"))


def command(
    path: str, *, role: Role, on: Surface = Surface.BOTH, aliases: tuple[str, ...] = (), hidden: bool = False
) -> Callable[[Handler], Command]:
    """Define a command. Commands are discovered in `core.builtin.commands`, `gateway.commands` and plugins.

    Running one imports every module with a command of the same first word, so keep their imports light. If a module or
    package is named after that word, the first line of its docstring describes the command family in help and menus.
    """
    return lambda function: Command(path, function, role, on, aliases, hidden)
