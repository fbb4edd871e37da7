"""The text of Talaria's messages, before it is translated and rendered for a platform.

A bare `str` is always shown as it is, so nothing that a person or a model wrote turns into markup by accident.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias


class Style(StrEnum):
    """A way to format text. Some styles take a `detail`."""

    BOLD = "bold"
    ITALIC = "italic"
    STRIKE = "strike"
    CODE = "code"
    BLOCK = "block"  # detail: the language
    LINK = "link"  # detail: the address
    QUOTE = "quote"
    HEADING = "heading"  # detail: the level
    MENTION = "mention"  # notifies one person; detail: `platform:user`, of which an adapter gets only the user


@dataclass(frozen=True, init=False)
class Phrase:
    """A translatable message with `{name}` placeholders. Write the template as a literal: it is the catalogue key."""

    template: str
    values: Mapping[str, Text | int]

    def __init__(self, template: str, /, **values: Text | int) -> None:
        object.__setattr__(self, "template", template)
        object.__setattr__(self, "values", values)


@dataclass(frozen=True)
class Formatted:
    """Text with a style applied to all of it."""

    style: Style
    body: Text
    detail: str = ""


@dataclass(frozen=True)
class Markdown:
    """Markdown that a model wrote. `unfinished` means that more is still to come."""

    source: str
    unfinished: bool = False


Text: TypeAlias = str | Phrase | Formatted | Markdown | tuple["Text", ...]


def bold(body: Text) -> Formatted:
    return Formatted(Style.BOLD, body)


def italic(body: Text) -> Formatted:
    return Formatted(Style.ITALIC, body)


def code(body: str) -> Formatted:
    return Formatted(Style.CODE, body)


def block(body: str, language: str = "") -> Formatted:
    return Formatted(Style.BLOCK, body, language)


def mention(person: str, name: str) -> Formatted:
    """Name a person (`Caller.id`) so that they are notified. No Markdown produces this, so a model cannot."""
    return Formatted(Style.MENTION, truncate_line(name) or person, person)


def join_text(separator: str, items: Iterable[Text]) -> Text:
    pieces: list[Text] = []
    for item in items:
        if pieces:
            pieces.append(separator)
        pieces.append(item)
    return tuple(pieces)


def lines(*items: Text | None) -> Text:
    """Put each item on its own line. Items that are None are left out."""
    return join_text("\n", (item for item in items if item is not None))


def plain_text(text: Text | int) -> str:
    """Render text in English and without styles, for logs, models and pipes."""
    match text:
        case Phrase():
            return text.template.format_map({name: plain_text(value) for name, value in text.values.items()})
        case Formatted():
            return plain_text(text.body)
        case Markdown():
            return text.source
        case tuple():
            return "".join(map(plain_text, text))
        case _:
            return str(text)


def shorten(text: str, max_length: int, *, whole: str | None) -> str:
    """Keep at most `max_length` characters of a text that is meant to be read: its start and its end.

    A note between them marks the cut, and says that the whole text is in `whole`. Pass None if it is kept nowhere.
    Mask secrets first, because part of a secret is not recognised.
    """
    if len(text) <= max_length:
        return text
    head, tail = max_length * 7 // 10, max_length * 2 // 10
    return mark_cut(text[:head], text[len(text) - tail :], f"{len(text) - head - tail} characters", whole=whole)


def mark_cut(head: str, tail: str, amount: str, *, whole: str | None) -> str:
    """Join the two ends of a text as `shorten` does. This is for callers that cut by bytes or lines."""
    place = "The whole was not kept" if whole is None else f"The whole is in {whole}"
    return f"{head}\n[{amount} left out. {place}]\n{tail}"


def truncate(text: str, max_length: int, *, utf16: bool = False) -> str:
    """Fit a label, title or other one-line preview into `max_length` characters, or UTF-16 code units.

    An ellipsis marks the cut. For content, use `shorten`.
    """
    if (utf16_length(text) if utf16 else len(text)) <= max_length:
        return text
    if utf16:
        return text.encode("utf-16-le", "surrogatepass")[: 2 * max_length - 2].decode("utf-16-le", "ignore") + "…"
    return text[: max_length - 1] + "…"


def truncate_line(text: str, max_length: int = 60) -> str:
    """Collapse all whitespace, including line breaks, into single spaces, and truncate the result."""
    return truncate(" ".join(text.split()), max_length)


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def replace_lone_surrogates(text: str) -> str:
    """Replace each unpaired surrogate with U+FFFD. JSON can hold one, but it cannot be stored or sent."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
