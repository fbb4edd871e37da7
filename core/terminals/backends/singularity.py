"""The `singularity` backend: a long-lived instance of Apptainer, or of Singularity, its former name."""

import os
from collections.abc import Iterator

from core.base.files import expand_user
from core.terminals.machine import ProcessSpec, sh_argv
from core.terminals.proxy_relay import ProxyRelay
from core.terminals.remote import RemoteMachine, RemoteSpec
from core.terminals.workspaces import CONTAINER_WORKSPACE

# An instance is a daemon. This script stays on the host to stop it when the gateway's end of the input closes.
_KEEPALIVE_SCRIPT = """
program=$1 name=$2 image=$3 folder=$4; shift 4
trap '' PIPE
trap '"$program" instance stop --force "$name" >/dev/null 2>&1; chmod -R u+rwX "$folder"; rm -rf "$folder"' EXIT
mkdir -p -- "$folder" && "$program" --quiet instance start --workdir "$folder" "$@" "$image" "$name" >&2 </dev/null &&
    "$program" --quiet exec --cleanenv --pwd / "instance://$name" /bin/sh -c 'echo ready; cat >/dev/null'
"""


class Singularity(RemoteMachine):
    def __init__(self, spec: RemoteSpec) -> None:
        super().__init__(spec)
        self._program = self.find_program("apptainer", "singularity")
        self._name = ""
        if spec.profile.settings.proxy.enforce_on_docker:
            self.relay = ProxyRelay(spec.profile.home, self.execute)

    async def keep_running(self, keepalive: ProcessSpec) -> int:
        # Without root, limits need cgroups v2 and a systemd session.
        settings = self.settings
        limits = [f"--cpus={settings.container_cpu:g}"] if settings.container_cpu else []
        limits += [f"--memory={settings.container_memory}M"] if settings.container_memory else []
        return await self.try_with_limits(keepalive, self._start_instance, limits)

    async def execute(self, process: ProcessSpec) -> int:
        exec_options = ("--quiet", "exec", "--cleanenv", "--no-eval", "--pwd", "/", f"instance://{self._name}")
        return await self.run_client(process, self._program, *exec_options, *process.argv)

    async def _start_instance(self, keepalive: ProcessSpec, *limits: str) -> int:
        self._name = f"talaria-{os.urandom(6).hex()}"
        folder = self.spec.profile.home.path / "cache" / "instances" / self._name
        image = self.settings.singularity_image
        image = image if "://" in image else str(expand_user(image).absolute())
        mount = self.spec.mount or folder / "workspace"
        mount.mkdir(parents=True, exist_ok=True)
        options = (f"--bind={mount}:{CONTAINER_WORKSPACE}", *limits, *self._options())
        return await self.run_client(
            keepalive,
            *sh_argv(_KEEPALIVE_SCRIPT, self._program, self._name, image, str(folder), *options),
            is_keepalive=True,
        )

    def _options(self) -> Iterator[str]:
        yield from ("--containall", "--writable-tmpfs")
        if self.relay:
            yield from ("--net", "--network=none", f"--bind={self.relay.mount}")
        yield from (f"--bind={mount}" for mount in self.spec.read_only_mounts())
        if not self.spec.caller.is_admin:
            yield "--no-mount=bind-paths,hostfs"  # the site's shared folders
