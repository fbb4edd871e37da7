"""A line on the terminal that says how far something long has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from core.text import Text, plain

Progress = Callable[[Text], None]

_GAP_SECONDS = 0.25  # also before the first line, so that quick work shows none
_CLEAR = "\r\x1b[K"


@contextlib.contextmanager
def progress_line() -> Iterator[Progress]:
    """It goes to stderr, and only if that is a terminal."""
    is_seen, shown_at = sys.stderr.isatty(), time.monotonic()

    def show(text: Text) -> None:
        nonlocal shown_at
        if is_seen and time.monotonic() - shown_at >= _GAP_SECONDS:
            print(_CLEAR + plain(text), end="", file=sys.stderr, flush=True)
            shown_at = time.monotonic()

    try:
        yield show
    finally:
        if is_seen:
            print(_CLEAR, end="", file=sys.stderr, flush=True)
