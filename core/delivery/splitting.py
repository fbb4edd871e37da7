"""Cuts a long text into messages. Each cut depends only on what precedes it, so a growing text keeps its parts."""

from bisect import bisect_left
from collections.abc import Callable

from core.delivery.styled import Mark, Styled

_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_STEPS = 16  # asking whether a text fits means rendering it, so only this many lengths are tried

Cuts = dict[int, tuple[Styled, int, Styled | None]]  # by start: what was looked at, how much was taken, and the part


def split(body: Styled, fits: Callable[[Styled], bool], longest: int, known: Cuts | None = None) -> list[Styled]:
    """Pass the same `known` each time for a text that grows, and only what has changed is measured again."""
    known = {} if known is None else known
    parts, start, reached = [], 0, 0
    near: list[Mark] = []
    while start < len(body.text):
        before, reached = reached, bisect_left(body.marks, start + longest, reached, key=lambda mark: mark.start)
        near = [mark for mark in (*near, *body.marks[before:reached]) if mark.end > start]
        window = Styled(body.text, tuple(near)).cut(start, start + longest + 1)  # one more shows that it goes on
        if start not in known or known[start][0] != window:
            length = _first_length(window, fits, longest)
            known[start] = window, length, _trimmed(window.cut(0, length))
        _, length, part = known[start]
        parts += [part] if part else []
        start += length
    return parts


def _first_length(window: Styled, fits: Callable[[Styled], bool], longest: int) -> int:
    if len(window.text) <= longest and fits(window):
        return len(window.text)

    def most_that_fits(lengths: range) -> int:
        count = bisect_left(lengths, True, key=lambda length: not fits(window.cut(0, length)))
        return lengths[count - 1] if count else 0

    step = max(1, longest // _STEPS)
    limit = most_that_fits(range(step, longest + 1, step)) or most_that_fits(range(1, step)) or 1
    for separator in _BREAKS:
        if (found := window.text.rfind(separator, limit // 2, limit)) >= 0:
            return found + len(separator)
    return limit


def _trimmed(part: Styled) -> Styled | None:
    """Platforms drop blank lines round a message, and refuse one that holds nothing else."""
    start, end = len(part.text) - len(part.text.lstrip("\n")), len(part.text.rstrip())
    return part.cut(start, end) if end else None
