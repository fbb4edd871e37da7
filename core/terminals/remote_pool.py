"""Which remote machine, and which folder on it, a caller's workspace stands for."""

import asyncio
import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from core.base.errors import UserError
from core.platforms.types import Caller
from core.settings.profiles import Profile
from core.terminals.child_processes import ChildProcesses
from core.terminals.remote import RemoteMachine, RemoteSpec, RemoteWorkspace
from core.terminals.workspaces import CONTAINER_WORKSPACE, default_workspace, short_hash, workspace_of


class RemotePool:
    def __init__(self, children: ChildProcesses, variables: dict[str, str]) -> None:
        self._children, self._variables = children, variables
        self._machines: dict[object, RemoteMachine] = {}

    async def workspace_for(self, profile: Profile, caller: Caller, workspace: Path) -> RemoteWorkspace:
        settings = profile.settings.terminal
        is_own, is_ours = workspace == workspace_of(profile, caller), workspace.is_relative_to(profile.home.root)
        own = CONTAINER_WORKSPACE
        if settings.backend == "ssh":
            own = "~/talaria/main" if caller.is_admin else f"~/talaria/people/{short_hash(caller.id)}"
        mounts = settings.backend in ("docker", "singularity")
        by_choice = mounts and settings.docker_mount_cwd_to_workspace
        if caller.is_admin and settings.cwd != "." and not by_choice:
            own = settings.cwd
        if_there = "" if is_own or is_ours or by_choice else str(workspace)
        if not mounts:
            folder = own if is_own or not is_ours else f"{own}/work-{short_hash(workspace)}"
            remote = await self._machine(profile, caller, None, None, settings.lifetime_seconds)
            return RemoteWorkspace(remote, if_there, folder, confined=settings.backend != "ssh", folder=None)
        # Each folder that is mounted needs a container of its own. A card's is not kept for long.
        shown = default_workspace(profile) if if_there else workspace
        mount = _prepare_mount(profile, shown) if by_choice or settings.container_persistent else None
        lasts = is_own or bool(if_there)
        remote = await self._machine(profile, caller, shown, mount, None if lasts else settings.lifetime_seconds)
        folder = own if lasts else CONTAINER_WORKSPACE
        return RemoteWorkspace(
            remote,
            if_there,
            folder,
            confined=True,
            folder=remote.spec.mount if folder == CONTAINER_WORKSPACE else None,
        )

    async def kill_tagged(self, jobs: Sequence[str]) -> None:
        await asyncio.gather(*(machine.kill_tagged(jobs) for machine in self._machines.values()))

    async def close(self) -> None:
        await asyncio.gather(*(machine.close() for machine in self._machines.values()))

    async def _machine(
        self, profile: Profile, caller: Caller, shown: Path | None, mount: Path | None, idle_seconds: float | None
    ) -> RemoteMachine:
        settings = profile.settings.terminal
        owner = "" if caller.is_admin or settings.backend == "ssh" else caller.id
        key = profile.name, owner, shown, settings.model_dump_json(exclude={"timeout", "env_passthrough"})
        if key not in self._machines:
            try:
                module = await asyncio.to_thread(importlib.import_module, f"core.terminals.backends.{settings.backend}")
            except ImportError:
                raise UserError(
                    "The {backend} backend needs its SDK: install talaria-gateway[{backend}].", backend=settings.backend
                ) from None
            lease = RemoteSpec(self._children, self._variables, profile, caller, mount, idle_seconds)
            self._machines.setdefault(key, getattr(module, settings.backend.title())(lease))
        machine = self._machines[key]
        machine.spec = replace(machine.spec, profile=profile)  # its next start takes up a changed key
        return machine


def _prepare_mount(profile: Profile, folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if profile.home.root.resolve().is_relative_to(folder.resolve()):
        raise UserError(
            "{folder} contains the gateway's own files, so it cannot be mounted. Use another folder.",
            folder=str(folder),
        )
    return folder.resolve()
