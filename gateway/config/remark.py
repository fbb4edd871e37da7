"""One thing that `config check` has to say."""

from dataclasses import dataclass
from typing import Literal

from core.text import Phrase, Text, code


@dataclass(frozen=True)
class Remark:
    kind: Literal["unknown", "unsupported", "conflict", "unset"]
    key: str  # or a variable's name
    text: Text


def unsupported(name: str) -> Remark:
    return Remark("unsupported", name, Phrase("{key} is a Hermes feature that Talaria lacks.", key=code(name)))


def unknown(name: str, meant: str) -> Remark:
    hint = (" ", Phrase("Did you mean {word}?", word=code(meant))) if meant else ""
    return Remark("unknown", name, (Phrase("{key} is unknown.", key=code(name)), hint))
