"""Records a bot's recent calls and pauses on disk.

A platform keeps counting calls while the gateway restarts, so the rate limiter must remember them too.
"""

import contextlib
import json
import time
from collections import deque
from pathlib import Path

from core.platforms.adapter import CallKind
from core.platforms.types import Address

_MAX_LINES = 4000  # more than any platform allows in its longest window
_LATENCY_SECONDS = 0.2  # a call is logged when it starts, but the platform counts it when it arrives
_MAX_AGE_SECONDS = 120
_PAUSE = "PAUSE"


class CallLog:
    """A file of JSON lines. It is best effort: it is never synced, and unwritable or invalid lines are skipped."""

    def __init__(self, path: Path, max_lines: int = _MAX_LINES) -> None:
        self._path, self._max_lines = path, max_lines
        self._lines: deque[str] = deque(maxlen=max_lines)
        self._written = 0

    def load(self) -> tuple[list[tuple[Address, CallKind, float]], list[tuple[str | None, float]]]:
        """Return the recent calls with their ages, oldest first, and the paused chats with their remaining seconds."""
        calls, pauses = [], []
        with contextlib.suppress(OSError, ValueError), self._path.open(encoding="ascii") as file:
            self._lines.extend(line for line in file if line.endswith("\n"))
        for line in self._lines:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                at, name, chat, *rest = json.loads(line)
                age = time.time() - at
                if name == _PAUSE and 0 <= age < rest[0]:
                    pauses.append((chat, rest[0] - age))
                elif name != _PAUSE and 0 <= age < _MAX_AGE_SECONDS:
                    calls.append((Address("", chat, *rest), CallKind[name], age - _LATENCY_SECONDS))
        return calls, pauses

    def add(self, to: Address, call: CallKind) -> None:
        self._write(call.name, to.chat, to.thread, to.direct)

    def add_pause(self, chat: str | None, seconds: float) -> None:
        self._write(_PAUSE, chat, seconds)

    def _write(self, *fields: object) -> None:
        self._lines.append(json.dumps([time.time(), *fields]) + "\n")
        rewrite = self._written % self._max_lines == 0  # keeps the file from growing without limit
        self._written += 1
        with contextlib.suppress(OSError):
            if rewrite:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("wb" if rewrite else "ab", buffering=0) as file:
                file.write(("".join(self._lines) if rewrite else self._lines[-1]).encode())
