"""Identifies the Talaria process that executes a run. Several processes can share one home."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


class HostKind(StrEnum):
    """The values are stored in `runs.host` and appear in file names."""

    GATEWAY = "gateway"
    DISPATCHER = "dispatcher"
    DETACHED = "dispatch"  # runs the workers that one `kanban dispatch` started, and then exits
    CONSOLE = "console"  # one terminal chat


@dataclass(frozen=True)
class Host:
    """A profile has at most one gateway and one dispatcher. Processes of the other kinds have a unique suffix."""

    kind: HostKind
    suffix: str = ""

    @classmethod
    def parse(cls, name: str) -> Self:
        kind, _, suffix = name.partition("-")
        return cls(HostKind(kind), suffix)

    @property
    def name(self) -> str:
        """The stored form, such as `gateway` or `dispatch-3f9a01c2`."""
        return f"{self.kind}-{self.suffix}" if self.suffix else self.kind.value

    @property
    def is_gateway(self) -> bool:
        return self.kind is HostKind.GATEWAY
