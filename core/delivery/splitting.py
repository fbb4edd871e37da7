"""Splits a long text into messages.

Each split point depends only on the text before it, so the earlier parts of a growing text do not change.
"""

from bisect import bisect_left
from collections.abc import Callable

from core.platforms.styled import Mark, StyledText

_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_STEPS = 16  # asking whether a text fits means rendering it, so only this many lengths are tried

# By the offset at which a part starts: the text that was measured, the length that was taken, and the resulting part.
SplitCache = dict[int, tuple[StyledText, int, StyledText | None]]


def split(
    body: StyledText, fits: Callable[[StyledText], bool], max_length: int, cache: SplitCache | None = None
) -> list[StyledText]:
    """Split `body` into parts that each satisfy `fits`.

    For a text that grows, pass the same `cache` each time, and only what has changed is measured again.
    """
    cache = {} if cache is None else cache
    parts = []
    start = 0
    marks_seen = 0
    marks: list[Mark] = []  # only those that overlap the current window, so that the work stays linear
    while start < len(body.text):
        marks_end = bisect_left(body.marks, start + max_length, marks_seen, key=lambda mark: mark.start)
        marks = [mark for mark in (*marks, *body.marks[marks_seen:marks_end]) if mark.end > start]
        marks_seen = marks_end
        # The window has one character more than a message can hold, which shows whether the text continues.
        window = StyledText(body.text, tuple(marks)).slice(start, start + max_length + 1)
        if start not in cache or cache[start][0] != window:
            length = _first_length(window, fits, max_length)
            cache[start] = window, length, _strip_blank_lines(window.slice(0, length))
        _, length, part = cache[start]
        if part:
            parts.append(part)
        start += length
    return parts


def _first_length(window: StyledText, fits: Callable[[StyledText], bool], max_length: int) -> int:
    """Return the length of the first part of `window`. It ends at a paragraph, line, sentence or word if possible."""
    if len(window.text) <= max_length and fits(window):
        return len(window.text)

    def longest_that_fits(lengths: range) -> int:
        count = bisect_left(lengths, True, key=lambda length: not fits(window.slice(0, length)))
        return lengths[count - 1] if count else 0

    step = max(1, max_length // _STEPS)
    limit = longest_that_fits(range(step, max_length + 1, step)) or longest_that_fits(range(1, step)) or 1
    for separator in _BREAKS:
        if (found := window.text.rfind(separator, limit // 2, limit)) >= 0:
            return found + len(separator)
    return limit


def _strip_blank_lines(part: StyledText) -> StyledText | None:
    """Strip the blank lines around a part, as platforms do. Return None if nothing is left: they would reject it."""
    start = len(part.text) - len(part.text.lstrip("\n"))
    end = len(part.text.rstrip())
    return part.slice(start, end) if end else None
