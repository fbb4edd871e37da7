"""What a tool call is about to do, in the terms that approvals judge."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """Where it would happen. Paths are absolute, on the terminal's own machine."""

    workspace: str
    directory: str
    confined: bool  # by the sandbox or a container
    on_host: bool = True

    @property
    def is_bare(self) -> bool:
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


Risk = Shell | Code | FileWrite


def text_of(risk: Risk) -> str:
    return risk.command if isinstance(risk, Shell) else risk.source if isinstance(risk, Code) else risk.path


def leaves_sandbox(risk: Risk) -> bool:
    return not isinstance(risk, Code) and risk.unconfined
