"""Shows the progress of a long operation on one terminal line."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from core.base.text import Text, plain_text

Progress = Callable[[Text], None]

_UPDATE_INTERVAL_SECONDS = 0.25  # the first update waits too, so that quick work shows no line
_CLEAR_LINE = "\r\x1b[K"


@contextlib.contextmanager
def progress_line() -> Iterator[Progress]:
    """Yield a function that updates the line. The line goes to stderr, and only if that is a terminal."""
    is_terminal, shown_at = sys.stderr.isatty(), time.monotonic()

    def show(text: Text) -> None:
        nonlocal shown_at
        if is_terminal and time.monotonic() - shown_at >= _UPDATE_INTERVAL_SECONDS:
            print(_CLEAR_LINE + plain_text(text), end="", file=sys.stderr, flush=True)
            shown_at = time.monotonic()

    try:
        yield show
    finally:
        if is_terminal:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
