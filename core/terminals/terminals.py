"""Gives each run its terminal."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from pathlib import Path
from weakref import WeakValueDictionary

from core.base.errors import UserError
from core.platforms.types import Caller
from core.services import Services
from core.sessions import sessions
from core.settings.profiles import Profile
from core.terminals import environment, landlock
from core.terminals.backends.local import Local
from core.terminals.checkpoints import Checkpoints
from core.terminals.child_processes import ChildProcesses
from core.terminals.files import MachineFiles
from core.terminals.machine import Machine, ProcessSpec
from core.terminals.process_registry import BackgroundProcess, ProcessRegistry
from core.terminals.remote_pool import RemotePool
from core.terminals.sandbox import RulesetCache, check_sandbox, check_workspace, path_policy_for
from core.terminals.workspaces import workspace_of

log = logging.getLogger(__name__)


class Terminals:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.children = ChildProcesses()
        self.process_registry = ProcessRegistry(self.children.tag_prefix)
        self._rulesets = RulesetCache()
        self._warned = False
        self._edit_locks = WeakValueDictionary[str, asyncio.Lock]()

    @cached_property
    def variables(self) -> dict[str, str]:
        """For any child on this host: the process's environment, less secrets and what systemd meant for us alone."""
        return environment.without_secrets(self._services)

    @cached_property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.children, self._rulesets, self.variables["PATH"])

    def confines(self, profile: Profile) -> bool:
        """Whether a member's commands would be kept from the gateway and from other people."""
        backend = profile.settings.terminal.backend
        if backend != "local":
            return backend != "ssh"
        if not self._warned:
            self._warned = True
            whole, finding = check_sandbox()
            if not whole:
                log.warning("%s", finding)
        return landlock.version() > 0

    async def files(self, profile: Profile, caller: Caller, workspace: str = "") -> MachineFiles:
        """Confined `read`, `fetch` and `write`, with paths that start at the workspace: the caller's own if empty."""
        machine = await self.machine(profile, caller, workspace)
        layout = await machine.paths()
        shared = profile.settings.terminal.backend in ("local", "ssh")
        return MachineFiles(machine, layout, layout.workspace, workspace_only=shared and not caller.is_admin)

    async def machine(self, profile: Profile, caller: Caller, workspace: str = "") -> Machine:
        """Does not start it."""
        folder = Path(workspace) if workspace else workspace_of(profile, caller)
        check_workspace(profile, caller, folder)
        try:
            if profile.settings.terminal.backend != "local":
                return await self._fleet.workspace_for(profile, caller, folder)
            confined = self.confines(profile) and (profile.settings.terminal.sandbox == "on" or not caller.is_admin)
            return Local(self.children, self._rulesets if confined else None, self.variables, profile, caller, folder)
        except OSError as error:
            raise UserError("Cannot create the workspace: {cause}", cause=str(error)) from None

    async def confined_host_runner(
        self, profile: Profile, caller: Caller, folder: Path
    ) -> Callable[[ProcessSpec], Awaitable[int]]:
        """For the gateway's own programs in a folder that commands can write to: confined to it, on any backend."""
        ruleset = await self._rulesets.get(path_policy_for(profile, caller, folder)) if landlock.version() else None
        return partial(self.children.run, variables=self.variables, ruleset=ruleset)

    def edit_lock(self, path: str) -> asyncio.Lock:
        """Held from reading a file to writing it, as subagents share a workspace."""
        return self._edit_locks.setdefault(path, asyncio.Lock())

    def processes(self, session: str) -> list[BackgroundProcess]:
        """Those of the session's background processes that are still running."""
        return [each for each in self.process_registry.list_in([session]) if each.shell.running]

    async def stop(self, session: str) -> None:
        """End the background processes of a session and its descendants, and whatever their commands left behind."""
        family = await self._services.db.read(lambda tx: sessions.with_descendants(tx, [session]))
        jobs = [self.process_registry.session_tag(each) for each in family]
        await asyncio.gather(
            *(each.shell.kill() for each in self.process_registry.list_in(family) if each.shell.running)
        )
        await asyncio.gather(self.children.kill_tagged(jobs), self._fleet.kill_tagged(jobs))

    async def close(self) -> None:
        await self.process_registry.tasks.cancel()
        if "_fleet" in vars(self):
            await self._fleet.close()
        await self.children.close()

    @cached_property
    def _fleet(self) -> RemotePool:
        return RemotePool(self.children, self.variables)
