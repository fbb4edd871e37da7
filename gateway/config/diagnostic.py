"""The findings of `config check`."""

from dataclasses import dataclass
from typing import Literal

from core.base.text import Phrase, Text, code


@dataclass(frozen=True)
class Diagnostic:
    """One problem with a key or variable, and the message that explains it."""

    kind: Literal["unknown", "unsupported", "conflict", "unset"]
    key: str  # or a variable's name
    text: Text


def unsupported_key(name: str) -> Diagnostic:
    return Diagnostic("unsupported", name, Phrase("{key} is a Hermes feature that Talaria lacks.", key=code(name)))


def unknown_key(name: str, suggestion: str) -> Diagnostic:
    hint = (" ", Phrase("Did you mean {word}?", word=code(suggestion))) if suggestion else ""
    return Diagnostic("unknown", name, (Phrase("{key} is unknown.", key=code(name)), hint))
