"""Starts shell processes, and tracks those that the agent left running in the background."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from core.base.errors import UserError
from core.storage.tasks import Tasks
from core.terminals.machine import Machine
from core.terminals.shell_process import CommandSpec, ShellProcess
from core.terminals.workspaces import short_hash

MAX_RUNNING = 16  # for one person in one session
MAX_ENDED_KEPT = 64


@dataclass(frozen=True)
class BackgroundProcess:
    """A shell process that the agent can check on later by its id."""

    id: str
    session: str
    owner: str
    shell: ShellProcess

    @property
    def command(self) -> str:
        return self.shell.spec.command


class ProcessRegistry:
    """Owns the tasks of all running shell processes, and the list of background ones."""

    def __init__(self, tag_prefix: str) -> None:
        self.tasks = Tasks()
        self._tag_prefix = tag_prefix
        self._numbers = itertools.count(1)
        self._background: dict[str, BackgroundProcess] = {}
        self._owners: dict[str, set[str]] = {}  # by session: who has run a command, which may have left a process

    def session_tag(self, session: str) -> str:
        """Return the prefix of the tags of this session's processes."""
        return f"{self._tag_prefix}{session}:"

    def owner_tag(self, session: str, owner: str) -> str:
        """Return the prefix of the tags of one person's processes in this session."""
        return f"{self.session_tag(session)}{short_hash(owner)}:"

    def new_tag(self, session: str, owner: str = "") -> str:
        return f"{self.owner_tag(session, owner)}{next(self._numbers)}:"

    async def start(self, machine: Machine, session: str, owner: str, spec: CommandSpec) -> ShellProcess:
        self._owners.setdefault(session, set()).add(owner)
        shell = ShellProcess(machine, self.new_tag(session, owner), spec)
        await shell.start(self.tasks)
        return shell

    def check_limit(self, session: str, owner: str) -> None:
        """Raise `UserError` if this person cannot start another background process in this session."""
        if sum(process.shell.running and process.owner == owner for process in self.list_in([session])) >= MAX_RUNNING:
            raise UserError("{count} background processes are running already. Stop one first.", count=MAX_RUNNING)

    def add(self, session: str, owner: str, shell: ShellProcess) -> BackgroundProcess:
        """List a process as running in the background, and forget the oldest ones that have ended."""
        ended = [process for process in self._background.values() if not process.shell.running]
        for process in ended[:-MAX_ENDED_KEPT]:
            del self._background[process.id]
        # The id includes part of the random tag prefix, so that an id from before a restart matches nothing.
        process = BackgroundProcess(f"proc_{self._tag_prefix[:3]}{next(self._numbers)}", session, owner, shell)
        self._background[process.id] = process
        return process

    def list_owners(self) -> list[tuple[str, str]]:
        """Return each session and person that may have a process running."""
        return [(session, owner) for session, owners in self._owners.items() for owner in owners]

    def forget_owners(self, session: str) -> None:
        """Call this when all of the session's processes are about to be killed."""
        self._owners.pop(session, None)

    def list_running(self) -> list[BackgroundProcess]:
        return [process for process in self._background.values() if process.shell.running]

    def list_in(self, sessions: Collection[str]) -> list[BackgroundProcess]:
        return [process for process in self._background.values() if process.session in sessions]
