"""What rules and word expansion may ask of the shell reader that calls them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from tree_sitter import Node

from core.guard.effects import Effects


class ShellContext(Protocol):
    """Commands nest, as in `sudo sh -c "rm x"`, so a rule hands the inner command back to the reader.

    `script`, `run` and `sequence` record the command's effects, and return what it would print.
    """

    effects: Effects
    variables: dict[str, str]

    def script(self, text: str, stdin: str | None = None) -> str: ...

    def run(self, words: Sequence[str], stdin: str | None = None) -> str: ...

    def sequence(self, nodes: Sequence[Node], stdin: str | None) -> str: ...

    def assign(self, name: str, value: str) -> None: ...

    def subshell(self, variables: Mapping[str, str] | None = None) -> AbstractContextManager[None]: ...
