"""The record of who sent each received file."""

import time
from pathlib import Path

from core.base.home import Home
from core.storage.sqlite import Tx


def record(tx: Tx, home: Home, path: Path, session: str, sender: str) -> None:
    relative = str(path.relative_to(home.root))
    tx.run("REPLACE INTO received_files VALUES (?, ?, ?, ?)", relative, session, sender, time.time())


def list_sent_by(tx: Tx, home: Home, sender: str) -> list[Path]:
    return [home.root / path for (path,) in tx.all("SELECT path FROM received_files WHERE sender = ?", sender)]


def delete_sent_by(tx: Tx, sender: str) -> None:
    tx.run("DELETE FROM received_files WHERE sender = ?", sender)
