"""What one person, in one place, can do with jobs. The commands and the tool both come through here."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from core.agent.skills import Skills
from core.chat import sessions
from core.chat.vocabulary import Address, Caller
from core.cron import firings, jobs, places, rules, schedules, scripts
from core.cron.jobs import Job, JobState, Stored
from core.refusal import Refusal
from core.services import Services
from core.storage.sqlite import Tx
from core.terminals.sandbox import check_workspace
from core.text import excerpt

MOST_FOR_A_MEMBER = 20
LONGEST_PROMPT = 50_000


@dataclass(frozen=True)
class Desk:
    services: Services
    caller: Caller
    at: Address | None  # None in the terminal

    def visible(self, tx: Tx) -> list[Stored]:
        """A member has their own jobs and an admin everyone's; in a group, only those that belong there."""
        query = "SELECT * FROM jobs WHERE ? OR owner = ? ORDER BY next_at IS NULL, next_at, id"
        return list(filter(self._sees, map(jobs.from_row, tx.all(query, self.caller.is_admin, self.caller.id))))

    def find(self, tx: Tx, name: str) -> Stored:
        """By id or by name."""
        if (stored := jobs.get(tx, name.strip().lower())) and self._sees(stored):
            return stored
        wanted = excerpt(name, sessions.LONGEST_TITLE).casefold()
        found = [each for each in self.visible(tx) if wanted in (each.job.title.casefold(), each.job.id.casefold())]
        if not found:
            raise Refusal("There is no job {name} here.", name=name[:100])
        if len(found) > 1:
            ids = ", ".join(each.job.id for each in found[:10])
            raise Refusal("Several jobs are named {name}. Use one of their ids: {ids}", name=name, ids=ids)
        return found[0]

    def create(self, tx: Tx, **details: Any) -> Stored:
        """`details` are fields of `Job`."""
        self._check_room(tx)
        job = Job(jobs.new_id(), self.caller, origin=self._chat, **details)
        job = replace(job, by_role=rules.owner_now(self.services, tx, job) is None)
        return _to_come(jobs.add(self.services, tx, self._checked(job)))

    def edit(self, tx: Tx, name: str, /, **changes: Any) -> Stored:
        old = self.find(tx, name)
        if not changes:
            raise Refusal("Specify at least one thing to change.")
        if (toolsets := changes.get("toolsets")) is not None and old.job.toolsets is not None:
            changes["toolsets"] = tuple(each for each in toolsets if each in old.job.toolsets)
        job = self._checked(replace(old.job, **changes))
        if changes.keys() & {"schedule", "repeat"}:
            if old.state is JobState.COMPLETED:
                self._check_room(tx)
            fired = 0 if "repeat" in changes or old.state is JobState.COMPLETED else old.fired
            return _to_come(jobs.plan(self.services, tx, replace(old, job=job, fired=fired)))
        jobs.rewrite(self.services, tx, job)
        return replace(old, job=job)

    def pause(self, tx: Tx, name: str) -> Stored:
        stored = self.find(tx, name)
        return jobs.plan(self.services, tx, replace(stored, paused=True)) if stored.next_at else stored

    def resume(self, tx: Tx, name: str) -> Stored:
        stored = self.find(tx, name)
        return stored if stored.next_at else _to_come(jobs.plan(self.services, tx, replace(stored, paused=False)))

    def run(self, tx: Tx, name: str) -> Stored:
        """Now, besides its schedule."""
        stored = self.find(tx, name)
        rules.check(stored.job, self.caller)
        if firings.is_running(tx, stored.job):
            raise Refusal("That job is running already.")
        firings.fire(self.services, tx, stored.job, time.time())
        return stored

    def remove(self, tx: Tx, name: str) -> Stored:
        stored = self.find(tx, name)
        firings.remove_job(self.services, tx, stored.job)
        return stored

    async def known_skills(self, names: list[str]) -> tuple[str, ...]:
        known = await self.services.get(Skills).available(
            self.services.profile, self._chat.platform if self._chat else "cli"
        )
        if unknown := [name for name in names if name not in known]:
            raise Refusal("There is no skill named {name}.", name=unknown[0])
        return tuple(names)

    @property
    def _chat(self) -> Address | None:
        """Without what is good only for answering one message. A terminal will be gone when the job runs."""
        if self.at is None or self.at.platform not in self.services.profile.settings.platforms:
            return None
        return replace(self.at, reply_to="", token="")

    def _sees(self, stored: Stored) -> bool:
        job, at = stored.job, self._chat
        if not (self.caller.is_admin or job.owner.id == self.caller.id):
            return False
        if at is None or at.direct:
            return True
        try:
            chats = [job.origin] if job.origin else places.targets(self.services, job)
        except Refusal:
            return False
        return any((chat.platform, chat.chat) == (at.platform, at.chat) for chat in chats)

    def _check_room(self, tx: Tx) -> None:
        open_jobs = "SELECT count(*) FROM jobs WHERE owner = ? AND (paused OR next_at IS NOT NULL)"
        if not self.caller.is_admin and tx.value(open_jobs, self.caller.id) >= MOST_FOR_A_MEMBER:
            raise Refusal("You have {count} jobs already. Remove one first.", count=MOST_FOR_A_MEMBER)

    def _checked(self, job: Job) -> Job:
        rules.check(job, self.caller)
        rules.check(job, job.owner)
        if job.no_agent and not job.script:
            raise Refusal("A job with no agent needs a script.")
        if not (job.prompt.strip() or job.skills or job.no_agent):
            raise Refusal("A job needs a prompt.")
        if len(job.prompt) > LONGEST_PROMPT:
            raise Refusal("A job's prompt can have at most {count} characters.", count=LONGEST_PROMPT)
        if job.repeat < 0:
            raise Refusal("The repeat count must be a number of runs, or 0 for no limit.")
        if job.script:
            scripts.command_for(self.services, job.script)
        if job.workdir:
            self._check_folder(job)
        places.targets(self.services, job)
        schedule = schedules.read(job.schedule, self.services.profile.settings.zone)
        mask = self.services.secrets.mask
        return replace(job, schedule=str(schedule), name=sessions.as_title(mask(job.name)), prompt=mask(job.prompt))

    def _check_folder(self, job: Job) -> None:

        if not ((folder := Path(job.workdir)).is_absolute() and folder.is_dir()):
            raise Refusal("{folder} is not the full path of a folder.", folder=job.workdir)
        check_workspace(self.services.profile, job.owner, folder)


def _to_come(stored: Stored) -> Stored:
    if stored.state is JobState.COMPLETED:
        raise Refusal("The time for {schedule} has passed. Give a later one.", schedule=stored.job.schedule)
    return stored
