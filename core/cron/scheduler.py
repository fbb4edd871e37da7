"""Fires jobs and heartbeats when they are due. It does not poll while none is scheduled."""

import time
from functools import partial

from core.cron.notifier import jobs_notifier
from core.services import Services
from core.sessions.admins import refresh_settings
from core.storage.sqlite import Tx
from core.storage.tasks import check_repeatedly, retry_storage

MAX_SLEEP_SECONDS = 60  # a timer misses a change to the clock, and time that the host spends suspended
BATCH_SIZE = 50  # jobs per transaction, limited because a transaction blocks every other write
# As in cron(8), a clock that is set back by more than this was wrong, and jobs are rescheduled. After a smaller step,
# jobs wait so that they do not run twice.
CORRECTION_SECONDS = 3 * 3600

_EARLIEST = """
    SELECT min(at) FROM (
        SELECT min(next_at) AS at FROM jobs WHERE next_at IS NOT NULL
        UNION ALL SELECT min(retry_at) FROM firings WHERE retry_at IS NOT NULL
        UNION ALL SELECT min(next_at) FROM heartbeats WHERE next_at IS NOT NULL
    )
"""
_DUE = f"SELECT * FROM jobs WHERE next_at <= ? ORDER BY next_at LIMIT {BATCH_SIZE}"
# Jobs that were scheduled before the clock was corrected, or in another time zone. `zone != ?2` is written as two
# ranges so that it can use the index.
_NEEDS_RESCHEDULING = f"""
    SELECT * FROM jobs INDEXED BY jobs_by_plan WHERE next_at IS NOT NULL AND planned_at > ?1 + {CORRECTION_SECONDS}
    UNION ALL SELECT * FROM jobs INDEXED BY jobs_by_zone WHERE next_at IS NOT NULL AND zone < ?2
    UNION ALL SELECT * FROM jobs INDEXED BY jobs_by_zone WHERE next_at IS NOT NULL AND zone > ?2
    LIMIT {BATCH_SIZE}
"""


async def run_scheduler(services: Services) -> None:
    """Fire jobs as they become due, until cancelled."""
    with jobs_notifier(services).subscribe() as changed:
        await check_repeatedly(partial(_fire_due_jobs, services), changed)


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
    from core.cron import jobs

    now = time.time()
    if tx.one(_NEEDS_RESCHEDULING, now, jobs.zones_key(services)):
        return 0
    return float(min(max(earliest - now, 0), MAX_SLEEP_SECONDS))


def _fire_or_reschedule(services: Services, tx: Tx) -> None:
    from core.cron import firings, heartbeats, jobs

    now = time.time()
    firings.retry_now(services, tx, "retry_at <= ?", now)
    heartbeats.fire_due(services, tx, BATCH_SIZE)
    due = tx.all(_DUE, now)
    for row in due:
        firings.fire_due(services, tx, jobs.from_row(row))
    if not due:
        for row in tx.all(_NEEDS_RESCHEDULING, now, jobs.zones_key(services)):
            jobs.save_and_schedule(services, tx, jobs.from_row(row), last_due=row["next_at"])
