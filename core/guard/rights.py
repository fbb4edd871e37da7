"""Rights: what an approval adds to one call. The call stays confined in every other way."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from core.base.files import is_under


class RightKind(StrEnum):
    """The values are stored."""

    HOST = "host"  # a host name in lower case, with `:PORT` unless that is 80 or 443
    SERVICE = "service"  # a port on this machine
    READ = "read"  # a file or folder, as an absolute path with links resolved
    WRITE = "write"  # the same; it includes reading
    CREDENTIAL = "credential"  # writing with the credential of this name, as a push does
    UNSANDBOXED = "unsandboxed"


@dataclass(frozen=True, order=True)
class Right:
    """One thing that the sandbox refuses until an admin allows it."""

    kind: RightKind
    target: str = ""

    @staticmethod
    def from_key(key: str) -> Right:
        kind, _, target = key.partition(":")
        return Right(RightKind(kind), target)

    @property
    def key(self) -> str:
        """The stored form, such as `host:example.com`."""
        return f"{self.kind}:{self.target}" if self.target else self.kind.value

    @property
    def is_path(self) -> bool:
        return self.kind in (RightKind.READ, RightKind.WRITE)

    @property
    def is_fixed_at_start(self) -> bool:
        """Whether it is built into a process's sandbox, and so cannot be taken from it. The proxy checks the others."""
        return self.kind not in (RightKind.HOST, RightKind.CREDENTIAL)

    def is_covered_by(self, granted: Iterable[Right]) -> bool:
        """Whether one of the granted rights includes this one. A folder includes what is under it."""
        if not self.is_path:
            return self in granted
        return any(each.kind in (self.kind, RightKind.WRITE) and is_under(self.target, each.target) for each in granted)


Rights = frozenset[Right]
NO_RIGHTS: Rights = frozenset()
UNSANDBOXED = Right(RightKind.UNSANDBOXED)


def targets_of(rights: Iterable[Right], kind: RightKind) -> list[str]:
    return sorted(right.target for right in rights if right.kind is kind)
