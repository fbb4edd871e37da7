"""Owns the jobs that are running, and lists those that the agent left in the background."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from core.refusal import Refusal
from core.tasks import Tasks
from core.terminals.jobs import Job, Order
from core.terminals.machine import Machine

MOST_RUNNING = 16  # for one person in one session
ENDED_KEPT = 64


@dataclass(frozen=True)
class Process:
    id: str
    session: str
    owner: str
    job: Job

    @property
    def command(self) -> str:
        return self.job.order.command


class Background:
    def __init__(self, name: str) -> None:
        self.tasks = Tasks()
        self._name = name
        self._numbers = itertools.count(1)
        self._listed: dict[str, Process] = {}

    def jobs_of(self, session: str) -> str:
        """What the name of each of the session's jobs starts with."""
        return f"{self._name}{session}:"

    async def start(self, machine: Machine, session: str, order: Order) -> Job:
        job = Job(machine, f"{self.jobs_of(session)}{next(self._numbers)}:", order)
        await job.start(self.tasks)
        return job

    def check_room(self, session: str, owner: str) -> None:
        if sum(each.job.running and each.owner == owner for each in self.of([session])) >= MOST_RUNNING:
            raise Refusal("{count} background processes are running already. Stop one first.", count=MOST_RUNNING)

    def add(self, session: str, owner: str, job: Job) -> Process:
        for ended in [each for each in self._listed.values() if not each.job.running][:-ENDED_KEPT]:
            del self._listed[ended.id]
        # With part of the process's name, so that an id from before a restart matches nothing.
        process = Process(f"proc_{self._name[:3]}{next(self._numbers)}", session, owner, job)
        self._listed[process.id] = process
        return process

    def sessions_of(self, owner: str) -> set[str]:
        return {each.session for each in self._listed.values() if each.owner == owner and each.job.running}

    def of(self, sessions: Collection[str]) -> list[Process]:
        return [each for each in self._listed.values() if each.session in sessions]
