"""A line on the terminal that says how far something long has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from core.base.text import Text, plain_text

Progress = Callable[[Text], None]

_UPDATE_INTERVAL_SECONDS = 0.25  # also before the first line, so that quick work shows none
_CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress_line() -> Iterator[Progress]:
    """It goes to stderr, and only if that is a terminal."""
    is_seen, shown_at = sys.stderr.isatty(), time.monotonic()

    def show(text: Text) -> None:
        nonlocal shown_at
        if is_seen and time.monotonic() - shown_at >= _UPDATE_INTERVAL_SECONDS:
            print(_CLEAR_LINE + plain_text(text), end="", file=sys.stderr, flush=True)
            shown_at = time.monotonic()

    try:
        yield show
    finally:
        if is_seen:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
