"""The one process of each kind that a profile may have, and what it says of itself to other processes."""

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
    pid: int = field(default_factory=os.getpid)
    version: str = VERSION
    started_at: float = field(default_factory=time.time)
    state: Literal["starting", "running", "stopping"] = "starting"
    under_systemd: bool = False
    bots: dict[str, str] = field(default_factory=dict)  # by platform, where events are flowing
    troubles: dict[str, str] = field(default_factory=dict)  # by platform, where they are not

    @property
    def is_healthy(self) -> bool:
        return self.state == "running" and not self.troubles

    @property
    def connection_lines(self) -> list[str]:
        connected = {platform: f"connected as {bot}" for platform, bot in self.bots.items()}
        return [f"{platform}: {how}" for platform, how in sorted((connected | self.troubles).items())]

    def write_status(self, home: Home, name: str) -> None:
        draft = home.runtime / f"{name}.draft"
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(_status_file(home, name))


def find(home: Home, name: str) -> Instance | None:
    """None unless the process is alive, whatever files a killed one left."""
    with contextlib.suppress(FileNotFoundError):
        if file_locks.is_locked(_liveness_lock_file(home, name), exclusive=True):
            return Instance(**json.loads(_status_file(home, name).read_text()))
    return None


@contextlib.contextmanager
def claim(home: Home, name: str, instance: Instance) -> Iterator[None]:
    """There are two locks so that a look at the second can neither fail a start nor see an earlier process's id."""
    only_one = file_locks.try_acquire(home.runtime / f"{name}.lock")
    if only_one is None:
        pid = other.pid if (other := find(home, name)) else "?"
        raise UserError("A {host} is already running here, as process {pid}.", host=name, pid=pid)
    with only_one:
        instance.write_status(home, name)
        with file_locks.acquire(_liveness_lock_file(home, name), exclusive=True):
            try:
                yield
            finally:
                only_one.close()  # first, so that whoever sees no sign of life can start at once


def _liveness_lock_file(home: Home, name: str) -> Path:
    return home.runtime / f"{name}.alive"


def _status_file(home: Home, name: str) -> Path:
    return home.runtime / f"{name}.json"
