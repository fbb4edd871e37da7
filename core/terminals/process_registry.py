"""Owns the jobs that are running, and lists those that the agent left in the background."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from core.base.errors import UserError
from core.storage.tasks import Tasks
from core.terminals.machine import Machine
from core.terminals.shell_process import CommandSpec, ShellProcess

MAX_RUNNING = 16  # for one person in one session
MAX_ENDED_KEPT = 64


@dataclass(frozen=True)
class BackgroundProcess:
    id: str
    session: str
    owner: str
    shell: ShellProcess

    @property
    def command(self) -> str:
        return self.shell.spec.command


class ProcessRegistry:
    def __init__(self, name: str) -> None:
        self.tasks = Tasks()
        self._tag_prefix = name
        self._numbers = itertools.count(1)
        self._background: dict[str, BackgroundProcess] = {}

    def session_tag(self, session: str) -> str:
        """What the name of each of the session's jobs starts with."""
        return f"{self._tag_prefix}{session}:"

    async def start(self, machine: Machine, session: str, order: CommandSpec) -> ShellProcess:
        job = ShellProcess(machine, f"{self.session_tag(session)}{next(self._numbers)}:", order)
        await job.start(self.tasks)
        return job

    def check_limit(self, session: str, owner: str) -> None:
        if sum(each.shell.running and each.owner == owner for each in self.list_in([session])) >= MAX_RUNNING:
            raise UserError("{count} background processes are running already. Stop one first.", count=MAX_RUNNING)

    def add(self, session: str, owner: str, job: ShellProcess) -> BackgroundProcess:
        for ended in [each for each in self._background.values() if not each.shell.running][:-MAX_ENDED_KEPT]:
            del self._background[ended.id]
        # With part of the process's name, so that an id from before a restart matches nothing.
        process = BackgroundProcess(f"proc_{self._tag_prefix[:3]}{next(self._numbers)}", session, owner, job)
        self._background[process.id] = process
        return process

    def sessions_of(self, owner: str) -> set[str]:
        return {each.session for each in self._background.values() if each.owner == owner and each.shell.running}

    def list_in(self, sessions: Collection[str]) -> list[BackgroundProcess]:
        return [each for each in self._background.values() if each.session in sessions]
