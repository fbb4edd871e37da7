"""`talaria [-p PROFILE] COMMAND`."""

import gc
import os
import sys
from typing import NoReturn


def main() -> NoReturn:
    gc.disable()  # imports make no garbage, and a long-lived command turns it back on
    from core.lifetime import RESTART
    from gateway.terminal import run

    try:
        exit_code = run(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt:
        exit_code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try to flush again
        exit_code = 141
    if exit_code == RESTART:
        from gateway.service import start_again

        start_again(os.environ)
    gc.freeze()  # spares the exit a collection of everything
    sys.exit(exit_code)
