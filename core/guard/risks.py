"""Describes what a tool call is about to do, for the guard to analyse.

The `repr` of these classes is hashed into the fingerprint of stored grants. Renaming a class or a field voids those
grants.
"""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Place:
    """Where the call would run. Paths are absolute, on the terminal's machine."""

    workspace: str
    directory: str
    confined: bool  # by the sandbox or a container
    on_host: bool = True

    @property
    def is_unconfined_host(self) -> bool:
        """Whether this is the gateway's own machine, with no sandbox."""
        return self.on_host and not self.confined


@dataclass(frozen=True)
class Shell:
    """A shell command."""

    command: str
    place: Place
    unconfined: bool = False  # the model asks to run it outside the sandbox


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
    unconfined: bool = False  # the sandbox would stop it


@dataclass(frozen=True)
class ServerCall:
    """A call to an MCP tool that may be destructive."""

    tool: str
    declared: bool  # True if the server says so; False if only the tool's name suggests it
    place: ClassVar[Place] = Place("", "", confined=False)


Risk = Shell | Code | FileWrite | ServerCall


def text_of(risk: Risk) -> str:
    """Return the command, source code, path or tool name."""
    match risk:
        case Shell(text) | Code(text) | FileWrite(text) | ServerCall(text):
            return text


def leaves_sandbox(risk: Risk) -> bool:
    return isinstance(risk, Shell | FileWrite) and risk.unconfined
