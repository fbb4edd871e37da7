"""Fires jobs as they fall due. With none scheduled, it only waits."""

import time
from functools import partial

from core.cron import firings, jobs
from core.services import Services
from core.sessions.admins import refresh_settings
from core.storage.sqlite import Tx
from core.storage.tasks import check_repeatedly, retry_storage

MAX_SLEEP_SECONDS = 60  # a timer notices neither a clock that is set nor a host that sleeps
BATCH_SIZE = 50  # in one transaction, which holds up every other write
# As in cron(8), a clock set further back than this was wrong. After a smaller step, jobs wait and do not run again.
CORRECTION_SECONDS = 3 * 3600

_EARLIEST = "SELECT min(next_at) FROM jobs WHERE next_at IS NOT NULL"
_DUE = f"SELECT * FROM jobs WHERE next_at <= ? ORDER BY next_at LIMIT {BATCH_SIZE}"
_NEEDS_RESCHEDULING = f"""
    SELECT * FROM jobs INDEXED BY jobs_by_plan WHERE next_at IS NOT NULL AND planned_at > ?1 + {CORRECTION_SECONDS}
    UNION ALL SELECT * FROM jobs INDEXED BY jobs_by_zone WHERE next_at IS NOT NULL AND zone < ?2
    UNION ALL SELECT * FROM jobs INDEXED BY jobs_by_zone WHERE next_at IS NOT NULL AND zone > ?2
    LIMIT {BATCH_SIZE}
"""


async def run_scheduler(services: Services) -> None:
    with jobs.notifier(services).subscribe() as rung:
        await check_repeatedly(partial(_fire_due_jobs, services), rung)


async def _fire_due_jobs(services: Services) -> float | None:
    """Fire one batch of the jobs that are due, and return the seconds until the next check."""
    refresh_settings(services)
    wait = await retry_storage(partial(services.db.read, partial(_seconds_to_wait, services)))
    if wait == 0:
        await retry_storage(partial(services.db.write, partial(_fire_or_reschedule, services)))
    return wait


def _seconds_to_wait(services: Services, tx: Tx) -> float | None:
    if (earliest := tx.value(_EARLIEST)) is None:
        return None
    if tx.one(_NEEDS_RESCHEDULING, now := time.time(), services.profile.settings.timezone):
        return 0
    return float(min(max(earliest - now, 0), MAX_SLEEP_SECONDS))


def _fire_or_reschedule(services: Services, tx: Tx) -> None:
    now = time.time()
    due = tx.all(_DUE, now)
    for row in due:
        firings.fire_due(services, tx, jobs.from_row(row))
    for row in () if due else tx.all(_NEEDS_RESCHEDULING, now, services.profile.settings.timezone):
        jobs.save_and_schedule(services, tx, jobs.from_row(row), last_due=row["next_at"])
