"""The `local` backend: the gateway's own host."""

import copy
import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from core.base.files import expand_user
from core.base.hosts import Endpoint
from core.guard.rights import RightKind, Rights, targets_of
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.settings.effective import EffectiveSettings
from core.settings.profiles import Profile
from core.terminals import environment
from core.terminals.child_processes import ChildProcesses
from core.terminals.confinement.host_support import can_supervise
from core.terminals.confinement.mounts import can_mount
from core.terminals.machine import PROXY_PORT, ConnectionHandler, MachinePaths, ProcessSpec
from core.terminals.sandbox import PathPolicy, git_folders, path_policy_for, sandbox_for
from core.terminals.workspaces import private_folder, readable_folders, user_home


class Local:
    """Runs one caller's commands on this host, inside the sandbox if it is `confined`."""

    def __init__(
        self,
        children: ChildProcesses,
        variables: Mapping[str, str],
        profile: Profile,
        caller: Caller,
        audience: Audience,
        workspace: Path,
        effective: EffectiveSettings,
        also_readable: Sequence[str],
        *,
        confined: bool,
    ) -> None:
        self._children, self.confined = children, confined
        private = private_folder(profile, caller, audience)
        if (private / "tmp").is_symlink():  # a command replaced it
            (private / "tmp").unlink()
        for folder in (workspace, private / "tmp"):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder: Path | None = (workspace := workspace.resolve())
        policy = _path_policy(profile, caller, audience, workspace, effective, also_readable)
        if confined and can_mount():
            policy = policy.with_private_tmp(str(private.resolve() / "tmp"))
        self.path_policy: PathPolicy | None = policy
        open_network = profile.settings.terminal.open_network and caller.is_admin
        self.sandbox = replace(sandbox_for(profile, policy), audience=audience.key, open_network=open_network)
        self.uses_proxy = confined and not open_network and can_supervise()
        self._variables = variables
        self._confined_variables = environment.for_sandbox(variables, caller, private, policy)
        shell = shutil.which("bash", path="/bin:/usr/bin:/usr/local/bin") or "/bin/sh"
        self._paths = MachinePaths(str(workspace), str(user_home(profile) if caller.is_admin else private), shell)

    def with_rights(self, rights: Rights) -> "Local":
        if not rights:
            return self
        granted = copy.copy(self)
        granted.path_policy = self.sandbox.paths.granting(
            targets_of(rights, RightKind.READ), targets_of(rights, RightKind.WRITE)
        )
        ports = frozenset(map(int, targets_of(rights, RightKind.SERVICE)))
        granted.sandbox = replace(self.sandbox, paths=granted.path_policy, ports=ports)
        return granted

    def with_own_folder(self, folder: Path) -> "Local":
        """Return this machine with write access to a folder in the gateway's home, which no right could open."""
        opened, policy = copy.copy(self), self.sandbox.paths.resolved
        opened.path_policy = replace(policy, writable=(*policy.writable, os.path.realpath(folder)))
        opened.sandbox = replace(self.sandbox, paths=opened.path_policy)
        return opened

    async def paths(self) -> MachinePaths:
        return self._paths

    async def locate_proxy(self, on_connection: ConnectionHandler, bundle: Path) -> tuple[Endpoint, str]:
        return Endpoint("127.0.0.1", PROXY_PORT), str(bundle)

    async def run(self, spec: ProcessSpec) -> int:
        if spec.unconfined or not self.confined:
            return await self._children.run(spec, environment.with_machines_python(self._variables, confined=False))
        return await self._children.run(spec, self._confined_variables, sandbox=self.sandbox)

    async def kill_tagged(self, tags: Sequence[str]) -> None:
        await self._children.kill_tagged(tags)


def _path_policy(
    profile: Profile,
    caller: Caller,
    audience: Audience,
    workspace: Path,
    effective: EffectiveSettings,
    also_readable: Sequence[str],
) -> PathPolicy:
    """Return the paths of the caller in this audience, with the folders that the settings name."""
    read_only = [*readable_folders(profile, caller, audience), *map(Path, also_readable)]
    policy = path_policy_for(profile, caller, workspace, private_folder(profile, caller, audience), read_only=read_only)
    named_read_only = list(effective.read_only_folders)
    if caller.is_admin:
        policy = policy.with_repository(git_folders(workspace), writable=True)
        named_read_only += map(expand_user, profile.settings.terminal.readable_paths)
        if profile.settings.terminal.sandbox == "off":
            named_read_only.append(Path("/"))
    return policy.granting(_resolve(named_read_only), _resolve(effective.folders))


def _resolve(paths: Iterable[Path]) -> list[str]:
    return [os.path.realpath(path) for path in paths]
