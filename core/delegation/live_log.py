"""Writes a log file for each subagent, which an operator can follow with `tail -f`."""

import logging
import shutil
import time
from pathlib import Path

from core.base.home import Home
from core.base.secrets import Secrets
from core.base.text import truncate
from core.runs.observer import LoggingObserver

BATCHES_KEPT = 200
MAX_LINE_LENGTH = 2000


def folder_of(home: Home, batch: int) -> Path:
    return home.path / "cache" / "delegation" / "live" / str(batch)


def remove_old_logs(home: Home, batch: int) -> None:
    """Delete the logs that the new batch `batch` pushes out of the newest `BATCHES_KEPT`."""
    shutil.rmtree(folder_of(home, batch - BATCHES_KEPT), ignore_errors=True)


class LiveLog(LoggingObserver):
    """Appends what one subagent says and does to its log file."""

    def __init__(self, home: Home, secrets: Secrets, name: str) -> None:
        """`name` is the subagent's `RunSpec.about`, which is `BATCH:POSITION`."""
        batch, position = name.split(":")
        self._path, self._secrets = folder_of(home, int(batch)) / f"task-{position}.log", secrets

    def write(self, text: str) -> None:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8", errors="replace") as file:
                file.write(f"{time.strftime('%H:%M:%S')} {truncate(self._secrets.mask(text), MAX_LINE_LENGTH)}\n")
        except OSError as error:
            logging.getLogger(__name__).warning("Cannot write %s: %s", self._path, error)
