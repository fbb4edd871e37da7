"""Text with styled ranges. Every adapter renders its platform's markup from this form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from core.base.text import Style


@dataclass(frozen=True, slots=True)
class Mark:
    """A style applied to a range of text. The offsets count code points."""

    start: int
    end: int
    style: Style
    detail: str = ""


@dataclass(frozen=True, slots=True)
class StyledText:
    """A text and its marks. Marks are never empty, nest properly, and are sorted by start, the outer one first."""

    text: str
    marks: tuple[Mark, ...] = ()

    def __add__(self, other: StyledText) -> StyledText:
        builder = StyledTextBuilder()
        builder.extend(self)
        builder.extend(other)
        return builder.build()

    def without_styles(self) -> StyledText:
        """Return the text without marks, with each link's address written out after its label."""
        text = self.text
        for link in sorted((mark for mark in self.marks if mark.style is Style.LINK), key=lambda mark: -mark.end):
            if self.text[link.start : link.end] != link.detail:
                text = f"{text[: link.end]} ({link.detail}){text[link.end :]}"
        return StyledText(text)

    def slice(self, start: int, end: int) -> StyledText:
        """Return the text from `start` to `end`, with the marks clipped to that range."""
        end = min(end, len(self.text))
        marks = (
            Mark(max(mark.start, start) - start, min(mark.end, end) - start, mark.style, mark.detail)
            for mark in self.marks
            if max(mark.start, start) < min(mark.end, end)
        )
        return StyledText(self.text[start:end], tuple(marks))

    def segments(self) -> Iterator[tuple[str, dict[Style, Mark]]]:
        """Yield the text in pieces of uniform style. Each comes with the innermost mark of each style that applies."""
        edges = sorted({0, len(self.text), *(edge for mark in self.marks for edge in (mark.start, mark.end))})
        upcoming, active = list(reversed(self.marks)), list[Mark]()
        for start, end in pairwise(edges):
            active = [mark for mark in active if mark.end > start]
            while upcoming and upcoming[-1].start == start:
                active.append(upcoming.pop())
            yield self.text[start:end], {mark.style: mark for mark in active}


class StyledTextBuilder:
    """Builds a `StyledText` from left to right."""

    def __init__(self) -> None:
        self.length = 0
        self._pieces: list[str] = []
        self._marks: list[Mark] = []
        self._open: list[int] = []

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self.length += len(text)

    def extend(self, styled: StyledText) -> None:
        shift = self.length
        self._marks += (Mark(mark.start + shift, mark.end + shift, mark.style, mark.detail) for mark in styled.marks)
        self.add(styled.text)

    def open(self, style: Style, detail: str = "") -> None:
        """Start a style, which applies to all text added until the matching `close`."""
        self._open.append(len(self._marks))
        self._marks.append(Mark(self.length, self.length, style, detail))

    def close(self) -> None:
        """End the most recently opened style."""
        index = self._open.pop()
        mark = self._marks[index]
        self._marks[index] = Mark(mark.start, self.length, mark.style, mark.detail)

    def build(self) -> StyledText:
        return StyledText("".join(self._pieces), tuple(mark for mark in self._marks if mark.start < mark.end))
