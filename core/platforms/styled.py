"""Text with styled ranges: the one form that every adapter renders from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from core.base.text import Style


@dataclass(frozen=True, slots=True)
class Mark:
    """Offsets count code points."""

    start: int
    end: int
    style: Style
    detail: str = ""


@dataclass(frozen=True, slots=True)
class StyledText:
    """Marks are never empty, nest properly, and are sorted by their start with the outer one first."""

    text: str
    marks: tuple[Mark, ...] = ()

    def __add__(self, other: StyledText) -> StyledText:
        builder = StyledTextBuilder()
        builder.extend(self)
        builder.extend(other)
        return builder.build()

    def without_styles(self) -> StyledText:
        """With each link's address written out."""
        text = self.text
        for link in sorted((mark for mark in self.marks if mark.style is Style.LINK), key=lambda mark: -mark.end):
            if self.text[link.start : link.end] != link.detail:
                text = f"{text[: link.end]} ({link.detail}){text[link.end :]}"
        return StyledText(text)

    def slice(self, start: int, end: int) -> StyledText:
        end = min(end, len(self.text))
        marks = (
            Mark(max(mark.start, start) - start, min(mark.end, end) - start, mark.style, mark.detail)
            for mark in self.marks
            if max(mark.start, start) < min(mark.end, end)
        )
        return StyledText(self.text[start:end], tuple(marks))

    def segments(self) -> Iterator[tuple[str, dict[Style, Mark]]]:
        """The text in pieces of one look, each with the innermost mark of each of its styles."""
        edges = sorted({0, len(self.text), *(edge for mark in self.marks for edge in (mark.start, mark.end))})
        ahead, active = list(reversed(self.marks)), list[Mark]()
        for start, end in pairwise(edges):
            active = [mark for mark in active if mark.end > start]
            while ahead and ahead[-1].start == start:
                active.append(ahead.pop())
            yield self.text[start:end], {mark.style: mark for mark in active}


class StyledTextBuilder:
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
        self._open.append(len(self._marks))
        self._marks.append(Mark(self.length, self.length, style, detail))

    def close(self) -> None:
        index = self._open.pop()
        mark = self._marks[index]
        self._marks[index] = Mark(mark.start, self.length, mark.style, mark.detail)

    def build(self) -> StyledText:
        return StyledText("".join(self._pieces), tuple(mark for mark in self._marks if mark.start < mark.end))
