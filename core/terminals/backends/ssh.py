"""The `ssh` backend: another host, reached through one multiplexed OpenSSH connection."""

import os
import shlex
from dataclasses import replace

from core.base.errors import UserError
from core.base.files import expand_user
from core.terminals.machine import ProcessSpec, Sink
from core.terminals.remote import RemoteMachine, RemoteSpec

_START_MARKER = "talaria-output-starts-here"
_OPTIONS = (
    *("BatchMode=yes", "StrictHostKeyChecking=accept-new", "ConnectTimeout=15", "ServerAliveInterval=30"),
    *("ControlPersist=no", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "LogLevel=ERROR"),
)


class Ssh(RemoteMachine):
    def __init__(self, spec: RemoteSpec) -> None:
        super().__init__(spec)
        if not (self.settings.ssh_host and self.settings.ssh_user):
            raise UserError("The ssh backend needs TERMINAL_SSH_HOST and TERMINAL_SSH_USER.")
        self._program = self.find_program("ssh")
        self._socket = ""

    async def keep_running(self, keepalive: ProcessSpec) -> int:
        self._socket = f"./ssh-{os.urandom(6).hex()}"  # relative, because a socket's path has a short limit
        self.spec.profile.home.runtime.mkdir(mode=0o700, parents=True, exist_ok=True)
        return await self._ssh(keepalive, master=True)

    async def execute(self, process: ProcessSpec) -> int:
        return await self._ssh(process, master=False)

    async def _ssh(self, process: ProcessSpec, *, master: bool) -> int:
        settings, home = self.settings, self.spec.profile.home
        # A new host's key is written to the first file, which a hardened service can write to.
        options = [*_OPTIONS, f'UserKnownHostsFile="{home.path}/ssh_known_hosts" ~/.ssh/known_hosts']
        options += [f"ControlMaster={'yes' if master else 'no'}", f"ControlPath={self._socket}"]
        argv = [
            self._program,
            "-T",
            "-p",
            str(settings.ssh_port),
            "-l",
            settings.ssh_user,
            *(f"-o{option}" for option in options),
        ]
        if settings.ssh_key:
            argv += ["-i", str(expand_user(settings.ssh_key).absolute()), "-oIdentitiesOnly=yes"]
        argv += ["--", settings.ssh_host, f"printf {_START_MARKER}; exec {shlex.join(process.argv)}"]
        return await self.run_client(
            replace(process, on_stdout=_skip_until_marker(process.on_stdout)),
            *argv,
            directory=home.runtime,
            is_keepalive=master,
        )


def _skip_until_marker(sink: Sink) -> Sink:
    """Discard what the remote user's start-up files print. It would end up in the files that the agent edits."""
    seen: bytes | None = b""

    def on_data(data: bytes) -> None:
        nonlocal seen
        if seen is not None:
            before, started, data = (seen + data).partition(_START_MARKER.encode())
            seen = None if started else before[-len(_START_MARKER) :]
        if data:
            sink(data)

    return on_data
