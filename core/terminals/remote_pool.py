"""Maps each caller's workspace to a remote machine and a folder on it."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from core.base.discovery import import_in_thread
from core.base.errors import UserError
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.settings.profiles import Profile
from core.terminals.child_processes import ChildProcesses
from core.terminals.remote import RemoteMachine, RemoteSpec, RemoteWorkspace
from core.terminals.workspaces import CONTAINER_WORKSPACE, short_hash, workspace_name, workspace_of


class RemotePool:
    """The remote machines of one process, shared between the callers that may use the same one."""

    def __init__(self, children: ChildProcesses, variables: dict[str, str]) -> None:
        self._children, self._variables = children, variables
        self._machines: dict[object, RemoteMachine] = {}

    async def workspace_for(
        self, profile: Profile, caller: Caller, audience: Audience, workspace: Path
    ) -> RemoteWorkspace:
        """Return the remote counterpart of a workspace on this host. It does not start the machine."""
        settings = profile.settings.terminal
        own_workspace = workspace_of(profile, caller, audience)
        is_own, is_in_home = workspace == own_workspace, workspace.is_relative_to(profile.home.root)
        own_folder = CONTAINER_WORKSPACE
        if settings.backend == "ssh":
            own_folder = _ssh_folder(caller, audience)
        can_mount = settings.backend in ("docker", "singularity")
        mounts_cwd = can_mount and settings.docker_mount_cwd_to_workspace
        if caller.is_admin and settings.cwd != "." and not mounts_cwd:
            own_folder = settings.cwd
        # A card may name a folder outside the Talaria home. It is used if the remote machine has it too.
        preferred = "" if is_own or is_in_home or mounts_cwd else str(workspace)
        if not can_mount:
            folder = own_folder if is_own or not is_in_home else f"{own_folder}/work-{short_hash(workspace)}"
            remote = await self._machine(profile, caller, audience, None, None, settings.lifetime_seconds)
            return RemoteWorkspace(remote, preferred, folder, confined=settings.backend != "ssh", folder=None)
        # Each mounted folder needs its own container. A card's container is stopped when it is idle.
        host_folder = own_workspace if preferred else workspace
        mount = _prepare_mount(profile, host_folder) if mounts_cwd or settings.container_persistent else None
        is_long_lived = is_own or bool(preferred)
        remote = await self._machine(
            profile, caller, audience, host_folder, mount, None if is_long_lived else settings.lifetime_seconds
        )
        folder = own_folder if is_long_lived else CONTAINER_WORKSPACE
        return RemoteWorkspace(
            remote,
            preferred,
            folder,
            confined=True,
            folder=remote.spec.mount if folder == CONTAINER_WORKSPACE else None,
        )

    async def kill_tagged(self, tags: Sequence[str]) -> None:
        await asyncio.gather(*(machine.kill_tagged(tags) for machine in self._machines.values()))

    async def close(self) -> None:
        await asyncio.gather(*(machine.close() for machine in self._machines.values()))

    async def _machine(
        self,
        profile: Profile,
        caller: Caller,
        audience: Audience,
        host_folder: Path | None,
        mount: Path | None,
        idle_seconds: float | None,
    ) -> RemoteMachine:
        settings = profile.settings.terminal
        owner = None if settings.backend == "ssh" else (caller.is_admin, workspace_name(caller, audience))
        options = settings.model_dump_json(exclude={"timeout", "env_passthrough"})
        key = profile.name, owner, host_folder, options, profile.settings.proxy.enforce_on_docker
        if key not in self._machines:
            try:
                module = await import_in_thread(f"core.terminals.backends.{settings.backend}")
            except ImportError:
                raise UserError(
                    "The {backend} backend needs its SDK: install talaria-gateway[{backend}].", backend=settings.backend
                ) from None
            spec = RemoteSpec(self._children, self._variables, profile, caller, audience, mount, idle_seconds)
            self._machines.setdefault(key, getattr(module, settings.backend.title())(spec))
        machine = self._machines[key]
        machine.spec = replace(machine.spec, profile=profile)  # so that its next start uses a changed API key
        return machine


def _ssh_folder(caller: Caller, audience: Audience) -> str:
    if audience == Audience.person(caller.id):
        return f"~/talaria/people/{short_hash(caller.id)}"
    return f"~/talaria/{workspace_name(caller, audience)}"


def _prepare_mount(profile: Profile, folder: Path) -> Path:
    """Create the folder and return its real path. Refuse one that contains the gateway's home."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if profile.home.root.resolve().is_relative_to(folder.resolve()):
        raise UserError(
            "{folder} contains the gateway's own files, so it cannot be mounted. Use another folder.",
            folder=str(folder),
        )
    return folder.resolve()
