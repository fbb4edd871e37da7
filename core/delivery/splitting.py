"""Cuts a long text into messages. Each cut depends only on what precedes it, so a growing text keeps its parts."""

from bisect import bisect_left
from collections.abc import Callable

from core.platforms.styled import Mark, StyledText

_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_STEPS = 16  # asking whether a text fits means rendering it, so only this many lengths are tried

SplitCache = dict[
    int, tuple[StyledText, int, StyledText | None]
]  # by start: what was looked at, how much was taken, and the part


def split(
    body: StyledText, fits: Callable[[StyledText], bool], max_length: int, cache: SplitCache | None = None
) -> list[StyledText]:
    """Pass the same `known` each time for a text that grows, and only what has changed is measured again."""
    cache = {} if cache is None else cache
    parts, start, reached = [], 0, 0
    near: list[Mark] = []
    while start < len(body.text):
        before, reached = reached, bisect_left(body.marks, start + max_length, reached, key=lambda mark: mark.start)
        near = [mark for mark in (*near, *body.marks[before:reached]) if mark.end > start]
        window = StyledText(body.text, tuple(near)).slice(
            start, start + max_length + 1
        )  # one more shows that it goes on
        if start not in cache or cache[start][0] != window:
            length = _first_length(window, fits, max_length)
            cache[start] = window, length, _strip_blank_lines(window.slice(0, length))
        _, length, part = cache[start]
        parts += [part] if part else []
        start += length
    return parts


def _first_length(window: StyledText, fits: Callable[[StyledText], bool], longest: int) -> int:
    if len(window.text) <= longest and fits(window):
        return len(window.text)

    def most_that_fits(lengths: range) -> int:
        count = bisect_left(lengths, True, key=lambda length: not fits(window.slice(0, length)))
        return lengths[count - 1] if count else 0

    step = max(1, longest // _STEPS)
    limit = most_that_fits(range(step, longest + 1, step)) or most_that_fits(range(1, step)) or 1
    for separator in _BREAKS:
        if (found := window.text.rfind(separator, limit // 2, limit)) >= 0:
            return found + len(separator)
    return limit


def _strip_blank_lines(part: StyledText) -> StyledText | None:
    """Platforms drop blank lines round a message, and refuse one that holds nothing else."""
    start, end = len(part.text) - len(part.text.lstrip("\n")), len(part.text.rstrip())
    return part.slice(start, end) if end else None
