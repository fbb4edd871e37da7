"""Text with styled ranges. Every adapter renders its platform's markup from this form."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from core.base.text import Style

LINK_SCHEMES = ("http://", "https://", "mailto:")  # a link with any other could mention people or start apps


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
        return StyledText(self.with_links_as_text(mark for mark in self.marks if mark.style is Style.LINK).text)

    def with_links_as_text(self, links: Iterable[Mark]) -> StyledText:
        """Remove these link marks, and write each address after its label, unless the label is the address."""
        if not (removed := set(links)):
            return self
        additions = sorted(
            (link.end, f" ({link.detail})")
            for link in removed
            if self.text[link.start : link.end] not in (link.detail, link.detail.removeprefix("mailto:"))
        )
        offsets = [offset for offset, _ in additions]
        shifts = list(accumulate((len(address) for _, address in additions), initial=0))
        pieces, copied = list[str](), 0
        for offset, address in additions:
            pieces += self.text[copied:offset], address
            copied = offset

        def move(mark: Mark) -> Mark:
            start = mark.start + shifts[bisect_right(offsets, mark.start)]
            end = mark.end + shifts[bisect_left(offsets, mark.end)]  # a mark that ends at an address does not grow
            return Mark(start, end, mark.style, mark.detail)

        marks = tuple(move(mark) for mark in self.marks if mark not in removed)
        return StyledText("".join(pieces) + self.text[copied:], marks)

    def slice(self, start: int, end: int) -> StyledText:
        """Return the text from `start` to `end`, with the marks clipped to that range."""
        end = min(end, len(self.text))
        marks = (
            Mark(max(mark.start, start) - start, min(mark.end, end) - start, mark.style, mark.detail)
            for mark in self.marks[: bisect_left(self.marks, end, key=lambda mark: mark.start)]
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


class Slicer:
    """Takes many slices of one text, from left to right, without reading all its marks for each."""

    def __init__(self, body: StyledText) -> None:
        self._body = body
        self._seen = 0  # how many of the body's marks have been read
        self._current: list[Mark] = []  # those of them that had not ended at the last slice's start

    def slice(self, start: int, end: int) -> StyledText:
        """Like `StyledText.slice`. `start` must not be less than in the call before."""
        marks = self._body.marks
        seen = bisect_left(marks, end, self._seen, key=lambda mark: mark.start)
        self._current = [mark for mark in (*self._current, *marks[self._seen : seen]) if mark.end > start]
        self._seen = seen
        return StyledText(self._body.text, tuple(self._current)).slice(start, end)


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

    def discard(self) -> None:
        """Drop the most recently opened style, in place of closing it. Its text stays."""
        self._open.pop()  # its mark is still empty, so `build` leaves it out

    def build(self) -> StyledText:
        return StyledText("".join(self._pieces), tuple(mark for mark in self._marks if mark.start < mark.end))
