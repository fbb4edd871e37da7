"""How any part of a long-lived process asks it to stop."""

import asyncio

RESTART_EXIT_CODE = 75  # the exit code that systemd's unit answers with a new start


class Lifetime:
    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self.exit_code = 0

    def stop(self, exit_code: int = 0) -> None:
        self.exit_code = exit_code
        self.stopping.set()
