"""Gives each run its terminal."""

from __future__ import annotations

import asyncio
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from core.chat.vocabulary import Caller
from core.refusal import Refusal
from core.services import Services
from core.settings.profiles import Profile
from core.terminals import environment, landlock
from core.terminals.backends.local import Local
from core.terminals.background import Background, Process
from core.terminals.children import Children
from core.terminals.files import Files
from core.terminals.machine import Machine
from core.terminals.sandbox import Rulesets
from core.terminals.workspaces import workspace_of

if TYPE_CHECKING:
    from core.agent.turn import Turn
    from core.terminals.terminal import Terminal

_FAMILY = """
WITH RECURSIVE family(id) AS (VALUES (?) UNION SELECT sessions.id FROM sessions JOIN family ON parent = family.id)
SELECT id FROM family
"""


class Terminals:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.children = Children()
        self.background = Background(self.children.name)
        self._rulesets = Rulesets()

    @cached_property
    def variables(self) -> dict[str, str]:
        """For any child on this host: the process's environment, less secrets and what systemd meant for us alone."""
        return environment.without_secrets(self._services)

    def confines(self, profile: Profile) -> bool:
        """Whether a member's commands would be kept from the gateway and from other people."""
        backend = profile.settings.terminal.backend
        return landlock.version() > 0 if backend == "local" else backend != "ssh"

    async def open(self, turn: Turn) -> Terminal:
        from core.terminals.terminal import Terminal  # a quick command needs none of the agent

        return Terminal(turn, await self.files(turn.profile, turn.caller, turn.work.workspace), self.background)

    async def files(self, profile: Profile, caller: Caller, workspace: str = "") -> Files:
        """Confined `read`, `fetch` and `write`, with paths that start at the workspace: the caller's own if empty."""
        machine = self._machine(profile, caller, Path(workspace) if workspace else workspace_of(profile, caller))
        layout = await machine.layout()
        shared = profile.settings.terminal.backend in ("local", "ssh")
        return Files(machine, layout, layout.workspace, workspace_only=shared and not caller.is_admin)

    def processes(self, session: str) -> list[Process]:
        """Those of the session's background processes that are still running."""
        return [each for each in self.background.of([session]) if each.job.running]

    async def stop(self, session: str) -> None:
        """End the background processes of a session and its descendants, and whatever their commands left behind."""
        family = await self._services.db.read(lambda tx: [row["id"] for row in tx.all(_FAMILY, session)])
        await self.children.end([self.background.jobs_of(each) for each in family])
        await asyncio.gather(*(each.job.kill() for each in self.background.of(family) if each.job.running))

    async def close(self) -> None:
        await self.children.close()
        await self.background.tasks.cancel()

    def _machine(self, profile: Profile, caller: Caller, workspace: Path) -> Machine:
        if profile.settings.terminal.backend != "local":
            raise Refusal("That backend is not available.")
        try:
            return Local(self.children, self._rulesets, self.variables, profile, caller, workspace)
        except OSError as error:
            raise Refusal("Cannot make the workspace: {why}", why=str(error)) from None
