"""Splits a long text into messages.

Each split point depends only on the text before it, so the earlier parts of a growing text do not change.
"""

from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple

from core.platforms.styled import Slicer, StyledText

_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_STEPS = 16  # asking whether a text fits means rendering it, so only this many lengths are tried


class _Cut(NamedTuple):
    """Where one part ends, and what that was decided from."""

    window_size: int  # how many characters were asked for; `window` is shorter at the end of the text
    window: StyledText
    length: int
    part: StyledText | None


SplitCache = dict[int, _Cut]  # by the offset at which a part starts


def split(
    body: StyledText,
    fits: Callable[[StyledText], bool],
    max_length: int,
    cache: SplitCache | None = None,
    *,
    max_parts: int | None = None,
) -> list[StyledText]:
    """Split `body` into parts that each satisfy `fits`. What follows the first `max_parts` is not looked at.

    For a text that grows, pass the same `cache` each time, and only what has changed is measured again.
    """
    cache = {} if cache is None else cache
    parts: list[StyledText] = []
    start = 0
    slicer = Slicer(body)
    while start < len(body.text) and len(parts) != max_parts:
        cut = cache.get(start)
        if cut is None or cut.window != slicer.slice(start, start + cut.window_size):
            cut = cache[start] = _find_cut(slicer, start, fits, max_length)
        if cut.part:
            parts.append(cut.part)
        start += cut.length
    return parts


def _find_cut(slicer: Slicer, start: int, fits: Callable[[StyledText], bool], max_length: int) -> _Cut:
    """Find the part that begins at `start`.

    The window grows only while it fits, so that a short part, such as one with many styles, takes little work.
    """
    step = max(1, max_length // _STEPS)
    # The last window has one character more than a message can hold, which shows whether the text continues.
    for size in (step, min(4 * step, max_length), max_length + 1):
        window = slicer.slice(start, start + size)
        if len(window.text) > max_length or not fits(window):
            break
        if len(window.text) < size:
            return _Cut(size, window, len(window.text), _strip_blank_lines(window))
    length = _first_length(window, fits, step)
    return _Cut(size, window, length, _strip_blank_lines(window.slice(0, length)))


def _first_length(window: StyledText, fits: Callable[[StyledText], bool], step: int) -> int:
    """Return where to cut a window that is too long for a message."""

    def longest_that_fits(step: int, end: int) -> int:
        lengths = range(step, end, step)
        if count := bisect_left(lengths, True, key=lambda length: not fits(window.slice(0, length))):
            return lengths[count - 1]
        return longest_that_fits(max(1, step // _STEPS), step) if step > 1 else 1

    return last_break(window.text, longest_that_fits(step, len(window.text)))


def last_break(text: str, limit: int) -> int:
    """Return where the last paragraph, line, sentence or word ends near `limit`, or else `limit` itself."""
    for separator in _BREAKS:
        if (found := text.rfind(separator, limit // 2, limit)) >= 0:
            return found + len(separator)
    return limit


def _strip_blank_lines(part: StyledText) -> StyledText | None:
    """Strip the blank lines around a part, as platforms do. Return None if nothing is left: they would reject it."""
    start = len(part.text) - len(part.text.lstrip("\n"))
    end = len(part.text.rstrip())
    return part.slice(start, end) if end else None
