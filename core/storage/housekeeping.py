"""Forgets the bookkeeping of old messages, and old sessions too if `sessions.auto_prune` says so."""

import asyncio
import contextlib
import shutil
import time
from functools import partial
from pathlib import Path

from core.services import Services
from core.storage.sqlite import Tx
from core.tasks import persistently

DAY = 86400
IMAGE_DAYS = 30
_FIRST_SWEEP_SECONDS = 600
_SWEEPS = {
    "DELETE FROM inbox WHERE state = 'done' AND at < ?": 14 * DAY,  # no platform delivers again so late
    "DELETE FROM outbox WHERE failure IS NOT NULL AND at < ?": 30 * DAY,
    "DELETE FROM shown WHERE at < ? AND slot NOT IN (SELECT slot FROM outbox)": 90 * DAY,
}


async def keep_house(services: Services) -> None:
    db, home = services.db, services.home
    await asyncio.sleep(_FIRST_SWEEP_SECONDS)
    while True:
        await persistently(partial(db.write, partial(sweep, now=time.time())))
        await asyncio.to_thread(sweep_images, home.images, time.time())
        if services.profile.settings.sessions.auto_prune:
            from core.chat.erasing import prune

            await persistently(partial(prune, services))
        await asyncio.sleep(DAY)


def sweep(tx: Tx, now: float) -> None:
    for statement, age in _SWEEPS.items():
        tx.run(statement, now - age)


def sweep_images(folder: Path, now: float) -> None:
    """A folder among them is a download that a crash cut off."""
    for entry in folder.glob("*"):
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime < now - IMAGE_DAYS * DAY:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
