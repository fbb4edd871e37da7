"""Forgets the bookkeeping of old messages, and old sessions too if `sessions.auto_prune` says so."""

import asyncio
import contextlib
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from core.services import Services
from core.storage.sqlite import Tx
from core.tasks import persistently

T = TypeVar("T")

DAY = 86400
IMAGE_DAYS = 30
_FIRST_SWEEP_SECONDS = 600
_LOCK_POLL_SECONDS = 0.025  # how often SQLite tries a lock again, in its first tenth of a second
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


async def write_and_make_way(services: Services, work: Callable[[Tx], T]) -> T:
    """For one of a long series. Another process only polls the lock, and without a rest never finds it free."""
    began = time.monotonic()
    result = await services.db.write(work)
    if any(services.home.runtime.glob("runs/*")):  # each process that drives runs has a doorbell there
        await asyncio.sleep(max(_LOCK_POLL_SECONDS, (time.monotonic() - began) / 2))
    return result


def sweep(tx: Tx, now: float) -> None:
    for statement, age in _SWEEPS.items():
        tx.run(statement, now - age)


def sweep_images(folder: Path, now: float) -> None:
    """A folder among them is a download that a crash cut off."""
    for entry in folder.glob("*"):
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime < now - IMAGE_DAYS * DAY:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
