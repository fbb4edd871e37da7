"""Lets any part of a long-lived process ask the process to stop."""

import asyncio

RESTART_EXIT_CODE = 75  # the systemd unit restarts the process after this exit code


class Lifetime:
    """Holds the request to stop, and the exit code to stop with."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self.exit_code = 0

    def stop(self, exit_code: int = 0) -> None:
        self.exit_code = exit_code
        self.stopping.set()
