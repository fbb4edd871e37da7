"""The `docker` backend: a long-lived container, run with the `docker` or `podman` command."""

import os
from collections.abc import Iterator
from dataclasses import replace

from core.terminals.machine import ProcessSpec
from core.terminals.proxy_relay import ProxyRelay
from core.terminals.remote import RemoteMachine, RemoteSpec
from core.terminals.workspaces import CONTAINER_WORKSPACE

# What package managers need in order to unpack files and drop to another user.
CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETUID")


class Docker(RemoteMachine):
    def __init__(self, spec: RemoteSpec) -> None:
        volumes = spec.profile.settings.terminal.docker_volumes if spec.caller.is_admin else ()
        workspace_is_mounted = any(volume.split(":")[1:2] == [CONTAINER_WORKSPACE] for volume in volumes)
        super().__init__(replace(spec, mount=None) if workspace_is_mounted else spec)
        self._volumes = [os.path.expanduser(volume) for volume in volumes]  # noqa: PTH111 (not only a path)
        self._program = self.find_program("docker", "podman")
        self._name = ""
        if self.settings.docker_network and spec.profile.settings.proxy.enforce_on_docker:
            self.relay = ProxyRelay(spec.profile.home, self.execute)

    async def keep_running(self, keepalive: ProcessSpec) -> int:
        # Only some storage drivers can limit the disk.
        disk = self.settings.container_disk
        return await self.try_with_limits(keepalive, self._run, ("--storage-opt", f"size={disk}m") if disk else ())

    async def execute(self, process: ProcessSpec) -> int:
        options = ["-i"] if process.stdin else []
        return await self.run_client(process, self._program, "exec", *options, self._name, *process.argv)

    async def _run(self, keepalive: ProcessSpec, *limits: str) -> int:
        self._name = f"talaria-{os.urandom(6).hex()}"
        entry, *arguments = keepalive.argv
        options = ("--rm", "-i", "--name", self._name, "--entrypoint", entry, *limits, *self._options())
        return await self.run_client(
            keepalive, self._program, "run", *options, self.settings.docker_image, *arguments, is_keepalive=True
        )

    def _options(self) -> Iterator[str]:
        settings = self.settings
        yield from ("--security-opt=no-new-privileges", "--pids-limit=1024", "--cap-drop=ALL")
        yield from (f"--cap-add={name}" for name in CAPABILITIES)
        if settings.container_cpu:
            yield f"--cpus={settings.container_cpu:g}"
        if settings.container_memory:
            yield f"--memory={settings.container_memory}m"
        if self.relay or not settings.docker_network:
            yield "--network=none"
        if self.relay:
            yield f"--volume={self.relay.mount}"
        if settings.docker_run_as_host_user:
            yield from (f"--user={os.getuid()}:{os.getgid()}", "--env=HOME=/tmp")
        if self.spec.mount:
            yield f"--volume={self.spec.mount}:{CONTAINER_WORKSPACE}"
        elif settings.docker_run_as_host_user and not self._volumes:
            yield f"--tmpfs={CONTAINER_WORKSPACE}:exec,mode=1777"  # that user could not create the folder
        yield from (f"--volume={volume}" for volume in (*self.spec.read_only_mounts(), *self._volumes))
        yield from settings.docker_extra_args
