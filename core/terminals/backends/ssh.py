"""Another host, through one multiplexed OpenSSH connection."""

import os
import shlex
from dataclasses import replace

from core.files import expanded
from core.refusal import Refusal
from core.terminals.machine import Call, Sink
from core.terminals.remote import Lease, Remote

_START = "talaria-output-starts-here"
_OPTIONS = (
    *("BatchMode=yes", "StrictHostKeyChecking=accept-new", "ConnectTimeout=15", "ServerAliveInterval=30"),
    *("ControlPersist=no", "ForwardAgent=no", "ForwardX11=no", "ClearAllForwardings=yes", "LogLevel=ERROR"),
)


class Ssh(Remote):
    def __init__(self, lease: Lease) -> None:
        super().__init__(lease)
        if not (self.settings.ssh_host and self.settings.ssh_user):
            raise Refusal("The ssh backend needs TERMINAL_SSH_HOST and TERMINAL_SSH_USER.")
        self._program = self.first_installed("ssh")
        self._socket = ""

    async def hold(self, keeper: Call) -> int:
        self._socket = f"./ssh-{os.urandom(6).hex()}"  # relative, as a socket's whole path is short
        self.lease.profile.home.runtime.mkdir(mode=0o700, parents=True, exist_ok=True)
        return await self._ssh(keeper, master=True)

    async def execute(self, call: Call) -> int:
        return await self._ssh(call, master=False)

    async def _ssh(self, call: Call, *, master: bool) -> int:
        settings, home = self.settings, self.lease.profile.home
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
            *(f"-o{each}" for each in options),
        ]
        if settings.ssh_key:
            argv += ["-i", str(expanded(settings.ssh_key).absolute()), "-oIdentitiesOnly=yes"]
        argv += ["--", settings.ssh_host, f"printf {_START}; exec {shlex.join(call.argv)}"]
        return await self.client(
            replace(call, out=_from_the_start(call.out)), *argv, directory=home.runtime, keeps=master
        )


def _from_the_start(out: Sink) -> Sink:
    """Drops whatever the user's start-up files print, which would end up in the files that the agent edits."""
    seen: bytes | None = b""

    def hear(data: bytes) -> None:
        nonlocal seen
        if seen is not None:
            before, started, data = (seen + data).partition(_START.encode())
            seen = None if started else before[-len(_START) :]
        if data:
            out(data)

    return hear
