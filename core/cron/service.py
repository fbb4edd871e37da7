"""Creates, changes and lists jobs for a caller. Both the commands and the tool use it."""

import contextlib
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from core.agent.skills import SkillLibrary
from core.base.errors import UserError
from core.base.text import truncate_line
from core.cron import firings, jobs, permissions, schedules, targets
from core.cron.jobs import Job, JobState, StoredJob
from core.delivery.readers import audience_at
from core.platforms.audience import Audience
from core.platforms.types import Address, Caller
from core.services import Services
from core.sessions import sessions
from core.sessions.room_agent import profile_at
from core.storage.sqlite import Tx
from core.terminals.sandbox import check_workspace

MAX_JOBS_PER_MEMBER = 20
MAX_PROMPT_LENGTH = 50_000


@dataclass(frozen=True)
class JobService:
    """What one caller, in one chat or the terminal, can do with jobs."""

    services: Services
    caller: Caller
    at: Address | None  # None in the terminal
    agent_audience: Audience | None = None  # set if a model acts for the caller

    def list_visible(self, tx: Tx) -> list[StoredJob]:
        """List the jobs that the caller may see.

        A member sees their own and an admin sees everyone's. In a room, only that room's jobs are listed. In private,
        an admin's agent sees only that admin's own.
        """
        query = "SELECT * FROM jobs WHERE ? OR owner = ? ORDER BY next_at IS NULL, next_at, id"
        return list(filter(self._may_see, map(jobs.from_row, tx.all(query, self.caller.is_admin, self.caller.id))))

    def find(self, tx: Tx, name: str) -> StoredJob:
        """Find a visible job by its id or its name."""
        if (stored := jobs.get(tx, name.strip().lower())) and self._may_see(stored):
            return stored
        wanted = truncate_line(name, sessions.MAX_TITLE_LENGTH).casefold()
        found = [
            each for each in self.list_visible(tx) if wanted in (each.job.title.casefold(), each.job.id.casefold())
        ]
        if not found:
            raise UserError("There is no job {name} here.", name=name[:100])
        if len(found) > 1:
            ids = ", ".join(each.job.id for each in found[:10])
            raise UserError("Several jobs are named {name}. Use one of their ids: {ids}", name=name, ids=ids)
        return found[0]

    def create(self, tx: Tx, **details: Any) -> StoredJob:
        """Validate and store a new job. `details` are fields of `Job`."""
        self._check_job_limit(tx)
        job = Job(jobs.new_id(), self.caller, origin=self._chat, **details)
        return _require_future_run(jobs.add(self.services, tx, self._validate(job)))

    def edit(self, tx: Tx, name: str, /, **changes: Any) -> StoredJob:
        """Change fields of a job. Its toolsets can only be narrowed."""
        old = self.find(tx, name)
        if not changes:
            raise UserError("Specify at least one thing to change.")
        if (toolsets := changes.get("toolsets")) is not None and old.job.toolsets is not None:
            changes["toolsets"] = tuple(each for each in toolsets if each in old.job.toolsets)
        job = self._validate(replace(old.job, **changes))
        if changes.keys() & {"schedule", "repeat"}:
            if old.state is JobState.COMPLETED:
                self._check_job_limit(tx)
            fired = 0 if "repeat" in changes or old.state is JobState.COMPLETED else old.fired
            return _require_future_run(jobs.save_and_schedule(self.services, tx, replace(old, job=job, fired=fired)))
        jobs.update(self.services, tx, job)
        return replace(old, job=job)

    def other_readers(self, tx: Tx, job: Job) -> set[Audience]:
        """Return the audiences that a job delivers to, and that may not otherwise read the job's own."""
        readers = {audience_at(tx, to) for to in targets.resolve(self.services, job) if to != job.origin}
        return {reader for reader in readers if not reader.can_read(jobs.audience_of(job))}

    def pause(self, tx: Tx, name: str) -> StoredJob:
        stored = self.find(tx, name)
        return jobs.save_and_schedule(self.services, tx, replace(stored, paused=True)) if stored.next_at else stored

    def resume(self, tx: Tx, name: str) -> StoredJob:
        stored = self.find(tx, name)
        if stored.next_at:
            return stored
        return _require_future_run(jobs.save_and_schedule(self.services, tx, replace(stored, paused=False)))

    def run(self, tx: Tx, name: str) -> StoredJob:
        """Fire a job now, in addition to its schedule. If a firing is waiting for its model, retry that one."""
        stored = self.find(tx, name)
        permissions.check_allowed(stored.job, self.caller)
        if firings.retry_now(self.services, tx, "job = ?", stored.job.id):
            return stored
        if firings.is_running(tx, stored.job):
            raise UserError("That job is running already.")
        firings.fire(self.services, tx, stored.job, time.time())
        return stored

    def remove(self, tx: Tx, name: str) -> StoredJob:
        stored = self.find(tx, name)
        firings.remove_job(self.services, tx, stored.job)
        return stored

    async def check_skills(self, names: list[str]) -> tuple[str, ...]:
        known = await self.services.get(SkillLibrary).available(
            profile_at(self.services, self._chat),
            Audience.of(self._chat, self.caller.id),
            self._chat.platform if self._chat else "cli",
        )
        if unknown := [name for name in names if name not in known]:
            raise UserError("There is no skill named {name}.", name=unknown[0])
        return tuple(names)

    @property
    def _chat(self) -> Address | None:
        """The chat to store as a job's origin, without the fields that apply to only one message.

        It is None for a terminal, which will be closed by the time the job runs.
        """
        if self.at is None or self.at.platform not in self.services.profile.settings.platforms:
            return None
        return replace(self.at, reply_to="", token="")

    def count_more_in_private(self, tx: Tx) -> int:
        """Count the scheduled jobs that the caller cannot list here, but could in private."""
        in_private = replace(self, at=None).list_visible(tx)
        return sum(stored.state is not JobState.COMPLETED and not self._may_see(stored) for stored in in_private)

    def _may_see(self, stored: StoredJob) -> bool:
        job, is_own = stored.job, stored.job.owner.id == self.caller.id
        audience = self.agent_audience or Audience.of(self.at, self.caller.id)
        if not (self.caller.is_admin or is_own):
            return False
        if audience.is_person and (is_own or self.agent_audience is None):
            return True
        if job.origin:
            return audience.can_read(jobs.audience_of(job))
        with contextlib.suppress(UserError):  # a job from the terminal also belongs to the rooms that it reports to
            return audience in map(Audience.room, targets.resolve(self.services, job))
        return False

    def _check_job_limit(self, tx: Tx) -> None:
        open_jobs = "SELECT count(*) FROM jobs WHERE owner = ? AND (paused OR next_at IS NOT NULL)"
        if not self.caller.is_admin and tx.value(open_jobs, self.caller.id) >= MAX_JOBS_PER_MEMBER:
            raise UserError("You have {count} jobs already. Remove one first.", count=MAX_JOBS_PER_MEMBER)

    def _validate(self, job: Job) -> Job:
        """Check a job, and return it with its schedule normalized and its secrets masked."""
        permissions.check_allowed(job, self.caller)
        permissions.check_allowed(job, job.owner)
        if job.no_agent and not job.script:
            raise UserError("A job with no agent needs a script.")
        if not (job.prompt.strip() or job.skills or job.no_agent):
            raise UserError("A job needs a prompt.")
        if len(job.prompt) > MAX_PROMPT_LENGTH:
            raise UserError("A job's prompt can have at most {count} characters.", count=MAX_PROMPT_LENGTH)
        if job.repeat < 0:
            raise UserError("The repeat count must be a number of runs, or 0 for no limit.")
        if job.script:
            from core.cron.scripts import command_for

            command_for(self.services, job.script)
        if job.workdir:
            self._check_folder(job)
        targets.resolve(self.services, job)
        schedule = schedules.parse(job.schedule, jobs.zone_for(self.services, job))
        mask = self.services.secrets.mask
        return replace(job, schedule=str(schedule), name=sessions.parse_title(mask(job.name)), prompt=mask(job.prompt))

    def _check_folder(self, job: Job) -> None:
        if not ((folder := Path(job.workdir)).is_absolute() and folder.is_dir()):
            raise UserError("{folder} is not the full path of a folder.", folder=job.workdir)
        check_workspace(self.services.profile, job.owner, jobs.audience_of(job), folder)


def _require_future_run(stored: StoredJob) -> StoredJob:
    if stored.state is JobState.COMPLETED:
        raise UserError("The time for {schedule} has passed. Give a later one.", schedule=stored.job.schedule)
    return stored
