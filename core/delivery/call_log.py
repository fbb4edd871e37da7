"""A bot's latest calls and pauses, on disk. The platform keeps count through a restart, so the pacer must too."""

import contextlib
import json
import time
from collections import deque
from pathlib import Path

from core.platforms.adapter import CallKind
from core.platforms.types import Address

_MAX_LINES = 4000  # more than any platform allows in its longest window
_LATENCY_SECONDS = 0.2  # a call is logged as it starts, and counted when it arrives
_PAUSE = "PAUSE"


class CallLog:
    """Only a hint: it is never synced, and a line that cannot be written or read is done without."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: deque[str] = deque(maxlen=_MAX_LINES)
        self._written = 0

    def load(self) -> tuple[list[tuple[Address, CallKind, float]], list[tuple[str | None, float]]]:
        """The recent calls, oldest first with the age of each, and the paused chats with the seconds that remain."""
        calls, pauses = [], []
        with contextlib.suppress(OSError, ValueError), self._path.open(encoding="ascii") as file:
            self._lines.extend(line for line in file if line.endswith("\n"))
        for line in self._lines:
            with contextlib.suppress(ValueError, LookupError, TypeError):
                at, name, chat, *rest = json.loads(line)
                age = time.time() - at
                if name == _PAUSE and 0 <= age < rest[0]:
                    pauses.append((chat, rest[0] - age))
                elif name != _PAUSE and 0 <= age < 120:
                    calls.append((Address("", chat, *rest), CallKind[name], age - _LATENCY_SECONDS))
        return calls, pauses

    def add(self, to: Address, call: CallKind) -> None:
        self._write(call.name, to.chat, to.thread, to.direct)

    def add_pause(self, chat: str | None, seconds: float) -> None:
        self._write(_PAUSE, chat, seconds)

    def _write(self, *fields: object) -> None:
        self._lines.append(json.dumps([time.time(), *fields]) + "\n")
        afresh = self._written % _MAX_LINES == 0
        self._written += 1
        with contextlib.suppress(OSError), self._path.open("wb" if afresh else "ab", buffering=0) as file:
            file.write(("".join(self._lines) if afresh else self._lines[-1]).encode())
