"""`talaria [-p PROFILE] COMMAND`."""

import io
import os
import sys
from typing import NoReturn

from gateway.terminal import run


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # whatever the locale, as the files are
    try:
        exit_code = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        exit_code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        exit_code = 141
    sys.exit(exit_code)
