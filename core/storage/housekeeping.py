"""Forgets the bookkeeping of old messages, and old sessions too if `sessions.auto_prune` says so."""

import asyncio
import contextlib
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from core.chat import inbox_rows
from core.delivery import outbox
from core.services import Services
from core.storage.sqlite import Tx
from core.tasks import persistently

T = TypeVar("T")

DAY = 86400
IMAGE_DAYS = 30
INBOX_DAYS = 14  # no platform repeats an event later than this
FAILED_MESSAGE_DAYS = 30
SHOWN_MESSAGE_DAYS = 90
_FIRST_SWEEP_SECONDS = 600
_LOCK_POLL_SECONDS = 0.025  # how often SQLite tries a lock again, in its first tenth of a second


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
    inbox_rows.delete_done(tx, before=now - INBOX_DAYS * DAY)
    outbox.delete_failed(tx, before=now - FAILED_MESSAGE_DAYS * DAY)
    outbox.delete_shown(tx, before=now - SHOWN_MESSAGE_DAYS * DAY)


def sweep_images(folder: Path, now: float) -> None:
    """A folder among them is a download that a crash cut off."""
    for entry in folder.glob("*"):
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime < now - IMAGE_DAYS * DAY:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
