"""Deletes old message records, images and tool output once a day, and old sessions if `sessions.auto_prune` is set."""

import asyncio
import contextlib
import shutil
import time
from functools import partial
from pathlib import Path

from core.base.durations import DAY
from core.base.files import remove_folder
from core.base.home import Home
from core.delivery import outbox, undelivered
from core.delivery.undelivered import Failure
from core.history import kept
from core.models import accounts
from core.platforms.types import CONSOLE
from core.runs.source import report_delivery
from core.services import Services
from core.sessions import inbox_rows, web_sign_ins
from core.storage.sqlite import Tx
from core.storage.tasks import retry_storage
from core.tools.scratch import RETENTION_DAYS
from core.webhooks import events, threads

IMAGE_RETENTION_DAYS = 30
CODING_AGENT_DAYS = 30
INBOX_DAYS = 14  # no platform repeats an event later than this
WEBHOOK_EVENT_DAYS = 30
FAILED_MESSAGE_DAYS = 30
SHOWN_MESSAGE_DAYS = 90
BUDGET_TOTAL_DAYS = 30  # longer than a run lasts
_START_DELAY_SECONDS = 600


async def run_housekeeping(services: Services) -> None:
    db, home = services.db, services.home
    await asyncio.sleep(_START_DELAY_SECONDS)
    while True:
        await retry_storage(partial(db.write, partial(fail_stranded_posts, services, now=time.time())))
        await retry_storage(partial(db.write, partial(delete_old_rows, now=time.time())))
        await retry_storage(partial(db.write, partial(kept.delete_old, services, now=time.time())))
        await retry_storage(partial(asyncio.to_thread, delete_old_images, home.images, time.time()))
        await retry_storage(partial(asyncio.to_thread, delete_old_tool_output, home, time.time()))
        await retry_storage(partial(asyncio.to_thread, delete_old_agent_sessions, home, time.time()))
        await retry_storage(partial(delete_stray_web_files, services, time.time()))
        if services.profile.settings.sessions.auto_prune:
            await retry_storage(partial(_prune_sessions, services))
        await asyncio.sleep(DAY)


async def _prune_sessions(services: Services) -> None:
    from core.maintenance.erase_sessions import prune

    await prune(services)


def fail_stranded_posts(services: Services, tx: Tx, now: float) -> None:
    """Give up and report the posts that have waited a day for a platform that is no longer enabled."""
    failure = Failure("the platform is not enabled", lost_access=True)
    for post in undelivered.list_stranded(tx, (CONSOLE, *services.adapters), before=now - DAY):
        undelivered.record_failure(tx, post.id, failure)
        report_delivery(services, tx, post.id, post.slot, post.to, failure)


def delete_old_rows(tx: Tx, now: float) -> None:
    inbox_rows.delete_done(tx, before=now - INBOX_DAYS * DAY)
    accounts.delete_old(tx, before=now - BUDGET_TOTAL_DAYS * DAY)
    outbox.delete_failed(tx, before=now - FAILED_MESSAGE_DAYS * DAY)
    outbox.delete_shown(tx, before=now - SHOWN_MESSAGE_DAYS * DAY)
    events.delete_old(tx, before=now - WEBHOOK_EVENT_DAYS * DAY)
    threads.delete_old(tx, before=now - SHOWN_MESSAGE_DAYS * DAY)
    web_sign_ins.delete_expired(tx, now)


async def delete_stray_web_files(services: Services, now: float) -> None:
    if services.home.web_files.exists():
        from core.sessions.web_messages import delete_stray_files

        await services.db.read(partial(delete_stray_files, home=services.home, before=now - DAY), slow=True)


def delete_old_images(folder: Path, now: float) -> None:
    """Delete the images that are past their retention time, and the folders left by interrupted downloads."""
    for entry in folder.glob("*"):
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime >= now - IMAGE_RETENTION_DAYS * DAY:
                continue
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


def delete_old_agent_sessions(home: Home, now: float) -> None:
    """Delete what coding agents keep for the cards that they have not worked on for a long time."""
    for name in home.profiles():
        for folder in home.for_profile(name).path.glob("coding-agents/*/*"):
            with contextlib.suppress(OSError):
                if folder.stat().st_mtime < now - CODING_AGENT_DAYS * DAY:  # each start renames a file into it
                    remove_folder(folder)


def delete_old_tool_output(home: Home, now: float) -> None:
    for name in home.profiles():
        for file in home.for_profile(name).tool_output.glob("*/*/*.txt"):
            with contextlib.suppress(OSError):
                if file.stat().st_mtime < now - RETENTION_DAYS * DAY:
                    file.unlink()
                    file.parent.rmdir()  # fails while the session has newer output
