"""The gateway's own host, inside the sandbox."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from core.chat.vocabulary import Caller
from core.settings.profiles import Profile
from core.terminals import environment
from core.terminals.children import Children
from core.terminals.machine import Call, Layout
from core.terminals.sandbox import Reach, Rulesets, git_folders, reach_of
from core.terminals.workspaces import private_folder, user_home


class Local:
    def __init__(
        self,
        children: Children,
        rulesets: Rulesets | None,  # None: unconfined
        variables: Mapping[str, str],
        profile: Profile,
        caller: Caller,
        workspace: Path,
    ) -> None:
        self._children, self._rulesets = children, rulesets
        private = private_folder(profile, caller)
        for folder in (workspace, private / "tmp"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._variables, self._confined_variables = variables, environment.for_sandbox(variables, caller, private)
        self.folder: Path | None = workspace.resolve()
        repository = git_folders(workspace.resolve()) if caller.is_admin else []
        self.reach: Reach | None = reach_of(profile, caller, workspace, private, *repository)
        self.confined = rulesets is not None
        shell = shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin") or "/bin/sh"
        self._layout = Layout(str(self.folder), str(user_home(profile) if caller.is_admin else private), shell)

    async def layout(self) -> Layout:
        return self._layout

    async def run(self, call: Call) -> int:
        if call.lifted or self._rulesets is None:
            return await self._children.run(call, self._variables)
        assert self.reach
        return await self._children.run(call, self._confined_variables, ruleset=await self._rulesets.get(self.reach))

    async def end(self, jobs: Sequence[str]) -> None:
        await self._children.end(jobs)
