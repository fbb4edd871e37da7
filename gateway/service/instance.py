"""Allows a profile one process of each kind, and lets other processes read its status.

`name` is the stem of the files in the home's `run` and `locks` folders, such as `gateway`.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from core.base.errors import UserError
from core.base.home import Home
from core.storage import file_locks
from gateway import VERSION


@dataclass
class Instance:
    """The status that a running process writes to its JSON file."""

    pid: int = field(default_factory=os.getpid)
    version: str = VERSION
    started_at: float = field(default_factory=time.time)
    state: Literal["starting", "running", "stopping"] = "starting"
    under_systemd: bool = False
    bots: dict[str, str] = field(default_factory=dict)  # the bot's name, for each connected platform
    troubles: dict[str, str] = field(default_factory=dict)  # the problem, for each platform that is not connected

    @property
    def is_healthy(self) -> bool:
        return self.state == "running" and not self.troubles

    @property
    def connection_lines(self) -> list[str]:
        connected = {platform: f"connected as {bot}" for platform, bot in self.bots.items()}
        return [f"{platform}: {status}" for platform, status in sorted((connected | self.troubles).items())]

    def write_status(self, home: Home, name: str) -> None:
        home.runtime.mkdir(mode=0o700, exist_ok=True)
        temporary = home.runtime / f"{name}.draft"
        temporary.write_text(json.dumps(asdict(self)))
        temporary.replace(_status_file(home, name))


def find(home: Home, name: str) -> Instance | None:
    """Return the status of the named process, or None if it is not alive. A killed process's files do not count."""
    with contextlib.suppress(FileNotFoundError):
        if file_locks.is_locked(_liveness_lock_file(home, name), exclusive=True):
            return Instance(**json.loads(_status_file(home, name).read_text()))
    return None


@contextlib.contextmanager
def claim(home: Home, name: str, instance: Instance) -> Iterator[None]:
    """Hold the named process's locks, or raise if another process holds them.

    One lock excludes a second process, and `find` probes the other. With a single lock, a probe could make a start
    fail, or could read the previous process's status before the new one is written.
    """
    start_lock = file_locks.try_acquire(home.locks / f"{name}.lock")
    with start_lock or contextlib.nullcontext():
        if (other := find(home, name)) or start_lock is None:
            pid = other.pid if other else "?"
            raise UserError("A {host} is already running here, as process {pid}.", host=name, pid=pid)
        instance.write_status(home, name)
        with file_locks.acquire(_liveness_lock_file(home, name), exclusive=True):
            try:
                yield
            finally:
                start_lock.close()  # release this first, so that a start can succeed once `find` returns None


def has_lost_files(home: Home, name: str) -> bool:
    """Return whether someone has deleted the files of the named process, which must be running."""
    return not _liveness_lock_file(home, name).exists()


def _liveness_lock_file(home: Home, name: str) -> Path:
    return home.runtime / f"{name}.alive"


def _status_file(home: Home, name: str) -> Path:
    return home.runtime / f"{name}.json"
