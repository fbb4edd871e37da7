"""Describes what a tool call is about to do, for the guard to analyse.

The `repr` of these classes is hashed into the grants that version 1 of the database stored. Renaming a class or a
field, or adding a field to the `repr`, voids those grants.
"""

from dataclasses import dataclass, field
from typing import ClassVar

from core.base.text import Text
from core.guard.rights import NO_RIGHTS, Rights


@dataclass(frozen=True)
class Undo:
    """What the checkpoint of a workspace holds."""

    folder: str  # the workspace, on the gateway's host
    max_file_bytes: float


@dataclass(frozen=True)
class Place:
    """Where the call would run. Paths are absolute, on the terminal's machine."""

    workspace: str
    directory: str
    confined: bool  # by the sandbox or a container
    on_host: bool = True
    home: str = field(default="", repr=False)  # what `~` means; empty for the gateway's user
    writable: tuple[str, ...] = field(default=(), repr=False)  # the folders that the sandbox lets it write to
    undo: Undo | None = field(default=None, repr=False)  # None if no checkpoint was taken
    open_network: bool = field(default=False, repr=False)  # no proxy asks before a command reaches a host
    stored: tuple[str, ...] = field(default=(), repr=False)  # the folders of its received files and saved output

    @property
    def is_unconfined_host(self) -> bool:
        """Whether this is the gateway's own machine, with no sandbox."""
        return self.on_host and not self.confined


_NOWHERE = Place("", "", confined=False)


@dataclass(frozen=True)
class Shell:
    """A shell command."""

    command: str
    place: Place
    unconfined: bool = False  # the model asks to run it outside the sandbox
    rights: Rights = field(default=NO_RIGHTS, repr=False)  # the other rights that it asks for


@dataclass(frozen=True)
class Code:
    """A Python program."""

    source: str  # Python
    place: Place


@dataclass(frozen=True)
class FileWrite:
    """A write by a file tool."""

    path: str  # with links resolved
    place: Place
    unconfined: bool = False  # the sandbox would stop it, so it needs the right to write there


@dataclass(frozen=True)
class ServerCall:
    """A call to an MCP tool that may be destructive."""

    tool: str
    declared: bool  # True if the server says so; False if only the tool's name suggests it
    place: ClassVar[Place] = _NOWHERE


@dataclass(frozen=True)
class PersonalCall:
    """A call to an MCP tool under the caller's own sign-in. Nobody else can confirm it."""

    server: str
    person: str
    may_write: bool
    is_crossing: bool  # others will see the result
    place: ClassVar[Place] = _NOWHERE


@dataclass(frozen=True)
class Access:
    """A call that needs these rights, and is otherwise harmless."""

    rights: Rights
    place: ClassVar[Place] = _NOWHERE


@dataclass(frozen=True)
class Crossing:
    """A call that moves something out of the run's audience. The caller confirms it; the tool checks their role."""

    content: str  # exactly what is shared
    recipient: Text  # who gets it, in words for the caller
    to: str  # who gets it, for the audit log: an audience's key, or a host
    grantable: bool = False  # the caller may also allow later calls to this recipient, whatever they share
    place: ClassVar[Place] = _NOWHERE


Command = Shell | Code | FileWrite  # what the guard can analyse
Risk = Command | ServerCall | PersonalCall | Access | Crossing


def text_of(risk: Command | ServerCall | Crossing) -> str:
    """Return the command, source code, path, tool name or shared content."""
    match risk:
        case Shell(text) | Code(text) | FileWrite(text) | ServerCall(text) | Crossing(text):
            return text
