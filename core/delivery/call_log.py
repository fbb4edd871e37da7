"""A bot's latest calls, on disk. The platform goes on counting them through a restart, so the pacer must too."""

import contextlib
import json
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from core.chat.adapter import Call
from core.chat.vocabulary import Address

_KEPT = 4000  # more than any platform allows in its longest window
_FLIGHT_SECONDS = 0.2  # a call is logged as it starts, and counted when it arrives


class CallLog:
    """Only a hint: it is never synced, and a line that cannot be written or read is done without."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: deque[str] = deque(maxlen=_KEPT)
        self._written = 0

    def earlier_calls(self) -> Iterator[tuple[Address, Call, float]]:
        """With the age of each in seconds, oldest first."""
        with contextlib.suppress(OSError, ValueError, KeyError), self._path.open(encoding="ascii") as file:
            self._lines.extend(line for line in file if line.endswith("\n"))
            for line in self._lines:
                at, call, chat, thread, direct = json.loads(line)
                if 0 <= (age := time.time() - at) < 120:
                    yield Address("", chat, thread, direct), Call[call], age - _FLIGHT_SECONDS

    def add(self, to: Address, call: Call) -> None:
        self._lines.append(json.dumps([time.time(), call.name, to.chat, to.thread, to.direct]) + "\n")
        afresh = self._written % _KEPT == 0
        self._written += 1
        with contextlib.suppress(OSError), self._path.open("wb" if afresh else "ab", buffering=0) as file:
            file.write(("".join(self._lines) if afresh else self._lines[-1]).encode())
