"""The entry point of this package: gives each caller a machine and access to its files."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from core.base.errors import UserError
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.services import Services
from core.sessions import sessions
from core.settings.effective import effective_settings
from core.settings.profiles import Profile
from core.storage.tasks import KeyedLocks
from core.terminals import environment, landlock
from core.terminals.backends.local import Local
from core.terminals.child_processes import ChildProcesses
from core.terminals.files import MachineFiles
from core.terminals.isolation import Isolation
from core.terminals.machine import ConnectionHandler, Machine, Runner
from core.terminals.piped_process import PipedProcess
from core.terminals.process_registry import BackgroundProcess, ProcessRegistry
from core.terminals.sandbox import check_workspace, git_folders, path_policy_for, sandbox_for
from core.terminals.stored_files import path_on_machine
from core.terminals.workspaces import readable_folders, workspace_of

if TYPE_CHECKING:
    from core.terminals.checkpoints import Checkpoints
    from core.terminals.remote_pool import RemotePool


class Terminals:
    """Owns this process's child processes, remote machines and checkpoints."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.children = ChildProcesses()
        self.process_registry = ProcessRegistry(self.children.tag_prefix)
        self._edit_locks = KeyedLocks()

    @cached_property
    def variables(self) -> dict[str, str]:
        """The environment for children on this host, without secrets or systemd's variables for the gateway."""
        return environment.without_secrets(self._services)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        from core.terminals.checkpoints import Checkpoints

        return Checkpoints(self._services)

    async def files(
        self,
        profile: Profile,
        caller: Caller,
        audience: Audience,
        workspace: str = "",
        also_readable: Sequence[str] = (),
    ) -> MachineFiles:
        """Return confined file access, with paths relative to `workspace`, or to the caller's own if it is empty."""
        machine = await self.machine(profile, caller, audience, workspace, also_readable)
        paths = await machine.paths()
        shared = profile.settings.terminal.backend in ("local", "ssh")
        stored = tuple(
            path_on_machine(profile, paths.home, folder) for folder in readable_folders(profile, caller, audience)
        )
        return MachineFiles(machine, paths, paths.workspace, shared and not caller.is_admin, (*stored, *also_readable))

    async def machine(
        self,
        profile: Profile,
        caller: Caller,
        audience: Audience,
        workspace: str = "",
        also_readable: Sequence[str] = (),
    ) -> Machine:
        """Return the machine on which the caller's commands run. It is not started yet."""
        folder = Path(workspace) if workspace else workspace_of(profile, caller, audience)
        check_workspace(profile, caller, audience, folder)
        try:
            if profile.settings.terminal.backend != "local":
                return await self._remote_pool.workspace_for(profile, caller, audience, folder)
            confined = self._services.get(Isolation).is_confined(profile, caller)
            effective = effective_settings(self._services.profile.settings, caller.id, audience)
            return Local(
                self.children,
                self.variables,
                profile,
                caller,
                audience,
                folder,
                effective,
                also_readable,
                confined=confined,
            )
        except OSError as error:
            raise UserError("Cannot create the workspace: {cause}", cause=str(error)) from None

    def confined_host_runner(
        self, profile: Profile, caller: Caller, folder: Path, read_only: Iterable[Path] = ()
    ) -> Runner:
        """Return a function that runs the gateway's own programs on this host, whatever the backend.

        They can write only to `folder`, and have no network but their `on_connection`. Where the host has no sandbox,
        they run unconfined.
        """
        policy = path_policy_for(profile, caller, folder, read_only=read_only)
        policy = policy.with_repository(git_folders(folder), writable=False)
        sandbox = sandbox_for(profile, policy) if landlock.version() else None
        return partial(self.children.run, variables=self.variables, sandbox=sandbox)

    @contextlib.asynccontextmanager
    async def open_process(
        self, run: Runner, *argv: str, session: str = "", on_connection: ConnectionHandler | None = None
    ) -> AsyncIterator[PipedProcess]:
        """Start a long-lived process with `Machine.run` or a `confined_host_runner`.

        It is killed, with everything that it started, when the block ends or the session is stopped.
        """
        tag = self.process_registry.new_tag(session)
        process = PipedProcess(run, argv, tag, on_connection)
        try:
            yield process
        finally:
            try:
                await self._kill_tagged([tag])
            finally:
                await process.close()

    def edit_lock(self, path: str) -> asyncio.Lock:
        """Return the lock to hold from reading a file until writing it, because subagents share a workspace."""
        return self._edit_locks[path]

    def processes(self, session: str) -> list[BackgroundProcess]:
        """Return the session's background processes that are still running."""
        return [process for process in self.process_registry.list_in([session]) if process.shell.running]

    async def stop(self, session: str) -> None:
        """Kill the background processes of a session and its descendants, and anything that their commands left."""
        session_ids = await self._services.db.read(lambda tx: sessions.with_descendants(tx, [session]))
        for session_id in session_ids:
            self.process_registry.forget_owners(session_id)
        await self._stop_tagged([self.process_registry.session_tag(session_id) for session_id in session_ids])

    async def stop_owners(self, owners: Iterable[tuple[str, str]]) -> None:
        """Do as `stop`, for each of these sessions and people. Other people's processes there go on."""
        if tags := [self.process_registry.owner_tag(session, person) for session, person in owners]:
            await self._stop_tagged(tags)

    async def close(self) -> None:
        await self.process_registry.tasks.cancel()
        if "_remote_pool" in vars(self):
            await self._remote_pool.close()
        await self.children.close()

    async def _stop_tagged(self, tags: list[str]) -> None:
        shells = (process.shell for process in self.process_registry.list_running())
        await asyncio.gather(*(shell.kill() for shell in shells if shell.tag.startswith(tuple(tags))))
        await self._kill_tagged(tags)

    async def _kill_tagged(self, tags: list[str]) -> None:
        await asyncio.gather(self.children.kill_tagged(tags), self._remote_pool.kill_tagged(tags))

    @cached_property
    def _remote_pool(self) -> RemotePool:
        from core.terminals.remote_pool import RemotePool

        return RemotePool(self.children, self.variables)
