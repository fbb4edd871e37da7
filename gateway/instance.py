"""The one process of each kind that a profile may have, and what it says of itself to other processes."""

import contextlib
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from core.home import Home
from core.refusal import Refusal
from core.storage import locks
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
    def connections(self) -> list[str]:
        connected = {platform: f"connected as {bot}" for platform, bot in self.bots.items()}
        return [f"{platform}: {how}" for platform, how in sorted((connected | self.troubles).items())]

    def publish(self, home: Home, name: str) -> None:
        draft = home.runtime / f"{name}.draft"
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(_report_file(home, name))


def find(home: Home, name: str) -> Instance | None:
    """None unless the process is alive, whatever files a killed one left."""
    with contextlib.suppress(FileNotFoundError):
        if locks.is_held(_sign_of_life(home, name), exclusive=True):
            return Instance(**json.loads(_report_file(home, name).read_text()))
    return None


@contextlib.contextmanager
def claim(home: Home, name: str, instance: Instance) -> Iterator[None]:
    """There are two locks so that a look at the second can neither fail a start nor see an earlier process's id."""
    only_one = locks.try_hold(home.runtime / f"{name}.lock")
    if only_one is None:
        pid = other.pid if (other := find(home, name)) else "?"
        raise Refusal("A {host} is already running here, as process {pid}.", host=name, pid=pid)
    with only_one:
        instance.publish(home, name)
        with locks.hold(_sign_of_life(home, name), exclusive=True):
            try:
                yield
            finally:
                only_one.close()  # first, so that whoever sees no sign of life can start at once


def _sign_of_life(home: Home, name: str) -> Path:
    return home.runtime / f"{name}.alive"


def _report_file(home: Home, name: str) -> Path:
    return home.runtime / f"{name}.json"
