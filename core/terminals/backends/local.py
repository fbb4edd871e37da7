"""The `local` backend: the gateway's own host."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.settings.profiles import Profile
from core.terminals import environment
from core.terminals.child_processes import ChildProcesses
from core.terminals.machine import MachinePaths, ProcessSpec
from core.terminals.sandbox import PathPolicy, RulesetCache, git_folders, path_policy_for
from core.terminals.workspaces import private_folder, readable_folders, user_home


class Local:
    """Runs one caller's commands on this host, inside the sandbox if there is one."""

    def __init__(
        self,
        children: ChildProcesses,
        rulesets: RulesetCache | None,  # None: unconfined
        variables: Mapping[str, str],
        profile: Profile,
        caller: Caller,
        audience: Audience,
        workspace: Path,
    ) -> None:
        self._children, self._rulesets = children, rulesets
        private = private_folder(profile, caller, audience)
        for folder in (workspace, private / "tmp"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._variables, self._confined_variables = variables, environment.for_sandbox(variables, caller, private)
        self.folder: Path | None = workspace.resolve()
        repository = git_folders(workspace.resolve()) if caller.is_admin else []
        read_only = readable_folders(profile, caller, audience)
        self.path_policy: PathPolicy | None = path_policy_for(
            profile, caller, workspace, private, *repository, read_only=read_only
        )
        self.confined = rulesets is not None
        shell = shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin") or "/bin/sh"
        self._paths = MachinePaths(str(self.folder), str(user_home(profile) if caller.is_admin else private), shell)

    async def paths(self) -> MachinePaths:
        return self._paths

    async def run(self, spec: ProcessSpec) -> int:
        if spec.unconfined or self._rulesets is None:
            return await self._children.run(spec, self._variables)
        assert self.path_policy
        return await self._children.run(
            spec, self._confined_variables, ruleset=await self._rulesets.get(self.path_policy)
        )

    async def kill_tagged(self, tags: Sequence[str]) -> None:
        await self._children.kill_tagged(tags)
