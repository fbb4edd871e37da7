import asyncio
import contextlib
import io
import os
import signal
import sys

import pytest

from core.base.home import Home
from gateway.cli import execute
from gateway.service import instance
from tests.world.gateways import PROJECT
from tests.world.host import free_port
from tests.world.world import Printed


class Machine:
    """An empty user account, whose fake `systemctl` records its calls and whose `loginctl` reports no lingering."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.config, self.env = self.home / "config.yaml", self.home / ".env"
        self.environ = {
            "HOME": str(folder),
            "PATH": f"{folder}/bin:{os.defpath}",
            "PYTHONPATH": str(PROJECT),
            "TALARIA_HOME": str(self.home),
            "WEB_PORT": str(free_port()),
        }
        self.home.mkdir(mode=0o700, exist_ok=True)
        self.program("systemctl", f'echo "$*" >>"{folder}/systemctl.calls"')
        self.program("loginctl", "echo Linger=no")

    def program(self, name, script):
        """Put a shell script with this name first on the account's PATH."""
        (path := self.folder / "bin" / name).parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    async def cli(self, *words):
        out, err = io.StringIO(), io.StringIO()
        return Printed(await execute(words, self.environ, out, err), out.getvalue(), err.getvalue())

    async def process(self, *words):
        """Like `cli`, but in a separate process."""
        return await self.run(sys.executable, "-m", "talaria", *words)

    async def run(self, *argv):
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            *argv, env=self.environ, cwd=self.folder, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )
        out, err = await child.communicate()
        return Printed(child.returncode, out.decode(), err.decode())


@pytest.fixture
def machine(tmp_path):
    """With the `world` fixture, it shares that world's home."""
    yield (machine := Machine(tmp_path))
    if still_running := instance.find(Home(machine.home), "gateway"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(still_running.pid, signal.SIGKILL)
