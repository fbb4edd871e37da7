"""What Talaria says, before it has a language or a platform.

A bare `str` is always shown as it is, so nothing a person or a model wrote turns into markup by accident.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias


class Style(StrEnum):
    BOLD = "bold"
    ITALIC = "italic"
    STRIKE = "strike"
    CODE = "code"
    BLOCK = "block"  # detail: the language
    LINK = "link"  # detail: the address
    QUOTE = "quote"
    HEADING = "heading"  # detail: the level


@dataclass(frozen=True, init=False)
class Phrase:
    """A fixed message with `{name}` gaps. Write the template as a literal: catalogues are keyed by it."""

    template: str
    values: Mapping[str, Text | int]

    def __init__(self, template: str, /, **values: Text | int) -> None:
        object.__setattr__(self, "template", template)
        object.__setattr__(self, "values", values)


@dataclass(frozen=True)
class Marked:
    style: Style
    body: Text
    detail: str = ""


@dataclass(frozen=True)
class Markdown:
    """A model's prose. `unfinished` says that more is still to come."""

    source: str
    unfinished: bool = False


Text: TypeAlias = str | Phrase | Marked | Markdown | tuple["Text", ...]


def bold(body: Text) -> Marked:
    return Marked(Style.BOLD, body)


def italic(body: Text) -> Marked:
    return Marked(Style.ITALIC, body)


def code(body: str) -> Marked:
    return Marked(Style.CODE, body)


def block(body: str, language: str = "") -> Marked:
    return Marked(Style.BLOCK, body, language)


def joined(separator: str, items: Iterable[Text]) -> Text:
    return tuple(piece for item in items for piece in (separator, item))[1:]


def lines(*items: Text | None) -> Text:
    """One item a line. `None` leaves the line out."""
    return joined("\n", (item for item in items if item is not None))


def plain(text: Text | int) -> str:
    """In English and without styles: for logs, models and pipes."""
    match text:
        case Phrase():
            return text.template.format_map({name: plain(value) for name, value in text.values.items()})
        case Marked():
            return plain(text.body)
        case Markdown():
            return text.source
        case tuple():
            return "".join(map(plain, text))
        case _:
            return str(text)


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def excerpt(text: str, most: int = 60) -> str:
    """On one line."""
    return shortened(" ".join(text.split()), most)


def well_formed(text: str) -> str:
    """JSON can hold half of a surrogate pair, which cannot be stored or sent."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
