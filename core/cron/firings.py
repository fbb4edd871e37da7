"""Starts and records firings. A firing is one run of a job for one due time."""

import contextlib
import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from core.base.errors import UserError
from core.base.files import replace_file
from core.base.host import Host, HostKind
from core.base.text import Phrase, code, plain_text
from core.cron import jobs, permissions, schedules, targets
from core.cron.jobs import Job, StoredJob
from core.delivery.outbox import Outbox
from core.models.messages import User
from core.platforms.types import Post
from core.runs.queue import Pool, RunQueue
from core.runs.run import Outcome, RunSpec, SourceKind
from core.runs.runner import Runner
from core.runs.silence import SILENT, is_silent
from core.services import Services
from core.sessions import sessions
from core.sessions.admins import admin_chats
from core.storage.sqlite import Tx

log = logging.getLogger(__name__)

_INSTRUCTIONS = f"""\
You are running a scheduled job. Nobody is watching, so ask no questions. Your last message is delivered for you: \
write it for its readers, and do not send it yourself. If there is nothing to report, answer only {SILENT}."""


class ScriptState(StrEnum):
    """How far a firing's script got. It is stored so that a crash never repeats the script."""

    STARTED = "started"
    ENDED = "ended"


class FiringStatus(StrEnum):
    """How a firing ended, as users see it."""

    RUNNING = "running"
    OK = "ok"
    STOPPED = "stopped"
    ERROR = "error"


class DeliveryStatus(StrEnum):
    """Whether a firing's result reached its chats."""

    NONE = "none"  # there was nothing to send
    PENDING = "pending"
    DELIVERED = "delivered"  # every platform has accepted it
    FAILED = "failed"


@dataclass(frozen=True)
class Firing:
    """A row of the `firings` table."""

    id: int
    job: str
    due: float
    run: int
    session: str
    script: str | None  # a `ScriptState`
    outcome: str | None
    output: str | None
    failure: str | None
    unsent: int | None
    refusal: str | None
    ended_at: float | None
    retry_at: float | None  # set while it waits for its model to come back

    @property
    def status(self) -> FiringStatus:
        if self.outcome is None:
            return FiringStatus.RUNNING
        if self.outcome == Outcome.STOPPED:
            return FiringStatus.STOPPED
        return FiringStatus.ERROR if self.failure else FiringStatus.OK

    @property
    def delivery(self) -> DeliveryStatus:
        if self.refusal:
            return DeliveryStatus.FAILED
        if self.unsent is None:
            return DeliveryStatus.NONE
        return DeliveryStatus.PENDING if self.unsent else DeliveryStatus.DELIVERED

    @property
    def has_undelivered_answer(self) -> bool:
        """Whether it has an answer of which its saved output may be the only copy."""
        has_answer = self.outcome in (Outcome.DONE, Outcome.OUT_OF_STEPS) and not is_silent(self.output or "")
        return has_answer and self.delivery is not DeliveryStatus.DELIVERED


def latest_by(tx: Tx, column: str, value: object) -> Firing | None:
    """Return the newest firing whose `column` (`id`, `run` or `job`) has this value."""
    row = tx.one(f"SELECT * FROM firings WHERE {column} = ? ORDER BY id DESC LIMIT 1", value)
    return Firing(**row) if row else None


def is_running(tx: Tx, job: Job) -> bool:
    return bool(tx.value("SELECT 1 FROM firings WHERE job = ? AND outcome IS NULL", job.id))


def fire_due(services: Services, tx: Tx, stored: StoredJob) -> None:
    """Fire a job that is due and schedule its next time.

    It fires once, however many of its times were missed. A job that is no longer allowed is paused, and its chat or the
    admins are notified.
    """
    job, due = stored.job, stored.next_at or 0
    try:
        if is_running(tx, job) and not isinstance(schedules.parse(job.schedule, None), schedules.Once):
            log.warning("Job %s is still running, so it is not started again.", job.id)
        elif fire(services, tx, job, due):
            stored = replace(stored, fired=stored.fired + 1)
    except UserError as error:
        stored = replace(stored, paused=True)
        notice = Phrase("The job {name} ({id}) is paused. {cause}", name=job.title, id=code(job.id), cause=error.text)
        by_id = Phrase("The job {id} is paused. {cause}", id=code(job.id), cause=error.text)
        log.warning("%s", plain_text(by_id))
        is_admitted = permissions.current_owner(services, tx, job) is not None
        chats = [job.origin] if job.origin and is_admitted else admin_chats(services, tx)
        for to in chats:
            services.get(Outbox).put(tx, to, Post(notice), audience=jobs.audience_of(job), instead=by_id)
    jobs.save_and_schedule(services, tx, stored, last_due=due)


def fire(services: Services, tx: Tx, job: Job, due: float) -> bool:
    """Queue the job's run for the time `due`.

    Return False if it has already fired for that time. Any `UserError` is raised before the first write.
    """
    if (owner := permissions.current_owner(services, tx, job)) is None:
        raise UserError("Its owner, {name}, is no longer admitted.", name=job.owner.name)
    permissions.check_allowed(job, owner)
    firing = tx.value("INSERT OR IGNORE INTO firings (job, due) VALUES (?, ?) RETURNING id", job.id, due)
    if firing is None:
        return False
    settings = services.profile.settings
    spec = RunSpec(
        source=SourceKind.JOB,
        caller=owner,
        prompt=User(
            job.prompt or "Run the job.",
            preface=f"[{plain_text(schedules.format_time(time.time(), jobs.zone_for(services, job)))}]",
        ),
        origin=job.origin,
        about=job.id,
        model=job.model,
        toolsets=job.toolsets,
        withheld=("clarify", "cronjob"),
        skills=job.skills,
        instructions=_INSTRUCTIONS,
        workspace=job.workdir,
        idle_seconds=settings.cron.timeout,
        attended=False,
    )
    session = sessions.create(tx, owner.id, targets.run_audience(services, tx, job))
    pool = Pool("jobs", settings.cron.max_parallel_jobs) if settings.cron.max_parallel_jobs else None
    run = services.get(RunQueue).enqueue(tx, session, spec, pool=pool, host=Host(HostKind.GATEWAY))
    tx.run("UPDATE firings SET run = ?, session = ? WHERE id = ?", run, session, firing)
    return True


def retry_now(services: Services, tx: Tx, condition: str, *values: object) -> bool:
    """Wake the postponed firings that meet an SQL condition, and return whether there were any."""
    query = f"UPDATE firings SET retry_at = NULL WHERE retry_at IS NOT NULL AND {condition} RETURNING run"
    woken = tx.all(query, *values)
    for (run,) in woken:
        services.get(RunQueue).wake(tx, run)
    return bool(woken)


def output_folder(services: Services, job_id: str) -> Path:
    return services.home.path / "cron" / "output" / job_id


def erase_output(services: Services, tx: Tx, session_ids: Sequence[str]) -> list[Path]:
    """Blank the stored results of these sessions' firings, and return their output files for the caller to delete."""
    query = "UPDATE firings SET output = '' WHERE session IN (SELECT value FROM json_each(?)) RETURNING *"
    return [output_file(services, Firing(**row)) for row in tx.all(query, json.dumps(session_ids))]


def output_file(services: Services, firing: Firing) -> Path:
    started = time.strftime("%Y-%m-%d_%H-%M-%S", time.gmtime(firing.due))
    return output_folder(services, firing.job) / f"{started}_{firing.id}.md"


def save_output(services: Services, firing: Firing) -> bool:
    """Write a firing's output to its file, and return whether that worked."""
    path = output_file(services, firing)
    try:
        replace_file(path, f"{firing.output}\n")
    except UserError as error:
        log.error("The output of job %s is only in the database: %s", firing.job, error)
        return False
    return True


def prune(services: Services, tx: Tx, job_id: str, count: int) -> bool:
    """Delete all but the job's newest `count` finished firings, with their sessions, and return whether all went.

    An answer that no chat received keeps its file. If that file cannot be written, the firing stays too.
    """
    query = "SELECT * FROM firings WHERE job = ? AND outcome IS NOT NULL ORDER BY id DESC LIMIT -1 OFFSET ?"
    all_deleted = True
    for firing in (Firing(**row) for row in tx.all(query, job_id, count)):
        path = output_file(services, firing)
        if not firing.has_undelivered_answer:
            with contextlib.suppress(OSError):
                path.unlink()
        elif not (path.exists() or save_output(services, firing)):
            all_deleted = False
            continue
        tx.run("DELETE FROM firings WHERE id = ?", firing.id)
        sessions.delete_with_descendants(tx, [firing.session])
    return all_deleted


def remove_job(services: Services, tx: Tx, job: Job) -> None:
    """Delete a job with its firings and its delivered output, and stop its run if it has one."""
    for (session,) in tx.all("SELECT session FROM firings WHERE job = ? AND outcome IS NULL", job.id):
        services.get(Runner).stop(tx, session)
    if not prune(services, tx, job.id, 0):
        raise UserError("The job was not removed, because its undelivered output cannot be saved.")
    tx.run("DELETE FROM jobs WHERE id = ?", job.id)
    with contextlib.suppress(OSError):  # it stays if it holds undelivered output
        output_folder(services, job.id).rmdir()
    if output_folder(services, job.id).exists():
        tx.run("INSERT OR IGNORE INTO removed_jobs VALUES (?, ?)", job.id, job.owner.id)


def output_folders_of(services: Services, tx: Tx, owner: str) -> list[Path]:
    """Return the output folders of a person's jobs, including those that were removed."""
    query = "SELECT id FROM jobs WHERE owner = ?1 UNION SELECT id FROM removed_jobs WHERE owner = ?1"
    return [output_folder(services, job_id) for (job_id,) in tx.all(query, owner)]


def remove_jobs_of(services: Services, tx: Tx, owner: str) -> None:
    """Delete a person's jobs and every record of them. Delete `output_folders_of` first."""
    for row in tx.all("SELECT * FROM jobs WHERE owner = ?", owner):
        remove_job(services, tx, jobs.from_row(row).job)
    tx.run("DELETE FROM removed_jobs WHERE owner = ?", owner)
