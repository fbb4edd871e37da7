"""Stores and loads scheduled jobs."""

import hashlib
import os
import re
import time
from dataclasses import dataclass, replace
from enum import StrEnum
from zoneinfo import ZoneInfo

from core.base.errors import UserError
from core.base.text import truncate_line
from core.cron import schedules
from core.cron.notifier import jobs_notifier
from core.models.model import ModelChoice
from core.platforms.audience import Audience
from core.platforms.types import Address, Caller
from core.services import Services
from core.settings.effective import zone_of
from core.storage import records
from core.storage.sqlite import Row, Tx

_ID = re.compile(r"[\w-]{1,64}")  # an id is used as a folder name


@dataclass(frozen=True)
class Job:
    """A job's definition. It is stored as JSON."""

    id: str
    owner: Caller
    schedule: str
    prompt: str = ""
    name: str = ""
    origin: Address | None = None  # the chat that asked for it
    deliver: str = "origin"
    repeat: int = 0  # how many times it runs in all; 0 is no limit
    skills: tuple[str, ...] = ()
    model: ModelChoice = ModelChoice()
    toolsets: tuple[str, ...] | None = None
    script: str = ""  # in the home's `scripts` folder
    no_agent: bool = False  # the script's output is the message
    workdir: str = ""
    # The ids and names of the people whom its result mentions in a room. None: the owner, if it runs only once.
    notify: tuple[tuple[str, str], ...] | None = None

    @property
    def title(self) -> str:
        return self.name or truncate_line(self.prompt, 40) or self.script or ", ".join(self.skills)


class JobState(StrEnum):
    """Whether a job will run again."""

    SCHEDULED = "scheduled"
    PAUSED = "paused"
    COMPLETED = "completed"


@dataclass(frozen=True)
class StoredJob:
    """A job with the state of its schedule."""

    job: Job
    paused: bool
    fired: int
    next_at: float | None

    @property
    def state(self) -> JobState:
        if self.paused:
            return JobState.PAUSED
        return JobState.SCHEDULED if self.next_at else JobState.COMPLETED


def new_id() -> str:
    return os.urandom(6).hex()


def from_row(row: Row) -> StoredJob:
    return StoredJob(records.load(Job, row["body"]), bool(row["paused"]), row["fired"], row["next_at"])


def get(tx: Tx, job_id: str) -> StoredJob | None:
    row = tx.one("SELECT * FROM jobs WHERE id = ?", job_id)
    return from_row(row) if row else None


def list_open_in(tx: Tx, audience: Audience) -> list[Job]:
    """Return the scheduled and paused jobs that were made in an audience."""
    found = (from_row(row).job for row in tx.all("SELECT * FROM jobs WHERE paused OR next_at IS NOT NULL"))
    return [job for job in found if audience_of(job) == audience]


def add(services: Services, tx: Tx, job: Job, *, paused: bool = False, fired: int = 0) -> StoredJob:
    """Store a new job. This checks no rights: `permissions.check_allowed` does, and again whenever the job is due."""
    if not _ID.fullmatch(job.id) or get(tx, job.id):
        raise UserError("{id} cannot be the id of a new job.", id=job.id)
    job = replace(job, schedule=str(schedules.parse(job.schedule, zone_for(services, job))))
    return save_and_schedule(services, tx, StoredJob(job, paused, fired, None))


def save_and_schedule(services: Services, tx: Tx, stored: StoredJob, *, last_due: float | None = None) -> StoredJob:
    """Store a job with the next time that it is due."""
    job, zone, now = stored.job, zone_for(services, stored.job), time.time()
    next_at = None
    if not (stored.paused or 0 < job.repeat <= stored.fired):
        schedule = schedules.parse(job.schedule, zone)
        next_at = schedules.next_after(schedule, now, zone, last_due=last_due)
    body = services.secrets.mask(records.dump(job))
    tx.run(
        "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"
        " ON CONFLICT DO UPDATE SET (body, paused, fired, next_at, planned_at, zone) = (?3, ?4, ?5, ?6, ?7, ?8)",
        job.id,
        job.owner.id,
        body,
        stored.paused,
        stored.fired,
        next_at,
        now,
        zones_key(services),
    )
    if last_due is None:  # only the scheduler passes `last_due`, and it need not wake itself
        tx.after_commit(jobs_notifier(services).notify)
    return replace(stored, next_at=next_at)


def update(services: Services, tx: Tx, job: Job) -> None:
    """Store changes to a job that do not affect its schedule."""
    tx.run("UPDATE jobs SET body = ? WHERE id = ?", services.secrets.mask(records.dump(job)), job.id)


def zone_for(services: Services, job: Job) -> ZoneInfo | None:
    """Return the time zone of a job's schedule, which is its owner's."""
    return zone_of(services.profile.settings, job.owner.id)


def zones_key(services: Services) -> str:
    """Return a value that changes whenever anyone's time zone does. A job stored with another one is rescheduled."""
    settings = services.profile.settings
    own = sorted(f"{person}={each.timezone}" for person, each in settings.people.items() if each.timezone)
    return f"{settings.timezone} {hashlib.sha256(str(own).encode()).hexdigest()[:16]}" if own else settings.timezone


def audience_of(job: Job) -> Audience:
    """Return who may see a job: the chat where it was made."""
    return Audience.of(job.origin, job.owner.id)
