"""What a tool call is about to do, in the terms that approvals judge."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Place:
    """Where it would happen. Paths are absolute, on the terminal's own machine."""

    workspace: str
    directory: str
    confined: bool  # by the sandbox or a container
    on_host: bool = True

    @property
    def is_unconfined_host(self) -> bool:
        """On the gateway's own machine, with no sandbox."""
        return self.on_host and not self.confined


@dataclass(frozen=True)
class Shell:
    command: str
    place: Place
    unconfined: bool = False  # the model asks to run it outside the sandbox


@dataclass(frozen=True)
class Code:
    source: str  # Python
    place: Place


@dataclass(frozen=True)
class FileWrite:
    path: str  # with links resolved
    place: Place
    unconfined: bool = False  # the sandbox would stop it


@dataclass(frozen=True)
class ServerCall:
    """A call to a tool of an MCP server that may destroy something."""

    tool: str
    declared: bool  # by the server; otherwise its name suggests it
    place: ClassVar[Place] = Place("", "", confined=False)


Risk = Shell | Code | FileWrite | ServerCall


def text_of(risk: Risk) -> str:
    match risk:
        case Shell(text) | Code(text) | FileWrite(text) | ServerCall(text):
            return text


def leaves_sandbox(risk: Risk) -> bool:
    return isinstance(risk, Shell | FileWrite) and risk.unconfined
