"""Jobs as rows."""

import os
import re
import time
from dataclasses import dataclass, replace
from enum import StrEnum

from core.base.errors import UserError
from core.base.text import truncate_line
from core.cron import schedules
from core.models.model import ModelChoice
from core.platforms.types import Address, Caller
from core.services import Services
from core.storage import records
from core.storage.notifier import Notifier
from core.storage.sqlite import Row, Tx

_ID = re.compile(r"[\w-]{1,64}")  # it names a folder


@dataclass(frozen=True)
class Job:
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
    by_role: bool = False  # its owner is admitted by a platform's role, which only their messages show

    @property
    def title(self) -> str:
        return self.name or truncate_line(self.prompt, 40) or self.script or ", ".join(self.skills)


class JobState(StrEnum):
    SCHEDULED = "scheduled"
    PAUSED = "paused"
    COMPLETED = "completed"


@dataclass(frozen=True)
class StoredJob:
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


def add(services: Services, tx: Tx, job: Job, *, paused: bool = False, fired: int = 0) -> StoredJob:
    """It asks nobody's rights: `rules.check` does, again whenever the job is due."""
    if not _ID.fullmatch(job.id) or get(tx, job.id):
        raise UserError("{id} cannot be the id of a new job.", id=job.id)
    job = replace(job, schedule=str(schedules.parse(job.schedule, services.profile.settings.zone)))
    return save_and_schedule(services, tx, StoredJob(job, paused, fired, None))


def save_and_schedule(services: Services, tx: Tx, stored: StoredJob, *, last_due: float | None = None) -> StoredJob:
    """Store a job with the next time that it is due."""
    job, settings, now, next_at = stored.job, services.profile.settings, time.time(), None
    if not (stored.paused or 0 < job.repeat <= stored.fired):
        schedule = schedules.parse(job.schedule, settings.zone)
        next_at = schedules.next_after(schedule, now, settings.zone, last_due=last_due)
    body = services.secrets.mask(records.dump(job))
    tx.run(
        "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)"
        " ON CONFLICT DO UPDATE SET (body, paused, fired, next_at, planned_at, zone) = (?3, ?4, ?5, ?6, ?7, ?8)",
        *(job.id, job.owner.id, body, stored.paused, stored.fired, next_at, now, settings.timezone),
    )
    if last_due is None:  # otherwise the scheduler itself is calling
        tx.after_commit(notifier(services).notify)
    return replace(stored, next_at=next_at)


def update(services: Services, tx: Tx, job: Job) -> None:
    """Store changes that leave its times as they are."""
    tx.run("UPDATE jobs SET body = ? WHERE id = ?", services.secrets.mask(records.dump(job)), job.id)


def notifier(services: Services) -> Notifier:
    return Notifier(services.home.runtime / "jobs")
