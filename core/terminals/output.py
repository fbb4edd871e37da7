"""What is kept of a process: the beginning and end of its output, and what it was refused."""

import re
from collections import deque

from core.base.text import mark_cut

_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x00")
_MAX_SECRET_LENGTH = 500
_MAX_REFUSALS = 8
# Part of a secret would not be masked, so truncation also removes the word on each side of the cut.
_CUT_WORD = re.compile(rb"\S{0,%d}" % _MAX_SECRET_LENGTH)


class Refusals:
    """The first few distinct things that a command was refused."""

    def __init__(self) -> None:
        self.reasons: list[str] = []

    def add(self, reason: str) -> None:
        if reason not in self.reasons and len(self.reasons) < _MAX_REFUSALS:
            self.reasons.append(reason)


class OutputBuffer:
    """Keeps the first and last `limit / 2` bytes of a stream of any length."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail: deque[bytes] = deque()
        self._tail_size = self._total = 0

    def add(self, data: bytes) -> None:
        self._total += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        if rest := data[room:]:
            self._tail.append(rest)
            self._tail_size += len(rest)
            while self._tail_size - len(self._tail[0]) >= self._half:
                self._tail_size -= len(self._tail.popleft())

    def text(self) -> str:
        """Return the kept output without terminal escape codes, noting how much was left out."""
        head, tail = bytes(self._head), b"".join(self._tail)[-self._half :]
        if len(head) + len(tail) == self._total:
            return _decode(head + tail)
        head, tail = _CUT_WORD.sub(b"", head[::-1], count=1)[::-1], _CUT_WORD.sub(b"", tail, count=1)
        return mark_cut(_decode(head), _decode(tail), f"{self._total - len(head) - len(tail)} bytes", whole=None)


def _decode(output: bytes) -> str:
    return _TERMINAL_CODES.sub("", output.decode(errors="replace"))
