"""Cuts a long text into messages. Each cut depends only on what precedes it, so a growing text keeps its parts."""

from bisect import bisect_left
from collections.abc import Callable

from core.delivery.styled import Styled

_BREAKS = ("\n\n", "\n", ". ", "。", " ")


def split(body: Styled, fits: Callable[[Styled], bool], longest: int) -> list[Styled]:
    parts, start = [], 0
    while start < len(body.text):
        window = body.cut(start, start + longest)
        is_last = start + longest >= len(body.text) and fits(window)
        end = len(window.text) if is_last else _natural_end(window.text, _longest_fit(window, fits))
        if part := _trimmed(window.cut(0, end)):
            parts.append(part)
        start += end
    return parts


def _longest_fit(window: Styled, fits: Callable[[Styled], bool]) -> int:
    lengths = range(1, len(window.text) + 1)
    return max(1, bisect_left(lengths, True, key=lambda length: not fits(window.cut(0, length))))


def _natural_end(text: str, limit: int) -> int:
    for separator in _BREAKS:
        if (found := text.rfind(separator, limit // 2, limit)) >= 0:
            return found + len(separator)
    return limit


def _trimmed(part: Styled) -> Styled | None:
    """Platforms drop blank lines round a message, and refuse one that holds nothing else."""
    start, end = len(part.text) - len(part.text.lstrip("\n")), len(part.text.rstrip())
    return part.cut(start, end) if end else None
