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
from tests.world.world import Printed


class Machine:
    """An empty account whose `systemctl` and `loginctl` only note how they were called."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.config, self.env = self.home / "config.yaml", self.home / ".env"
        self.environ = {
            "HOME": str(folder),
            "PATH": f"{folder}/bin:{os.defpath}",
            "PYTHONPATH": str(PROJECT),
            "TALARIA_HOME": str(self.home),
        }
        self.home.mkdir(mode=0o700, exist_ok=True)
        self.program("systemctl", f'echo "$*" >>"{folder}/systemctl.calls"')
        self.program("loginctl", "echo Linger=no")

    def program(self, name, script):
        (path := self.folder / "bin" / name).parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    async def cli(self, *words):
        out, err = io.StringIO(), io.StringIO()
        return Printed(await execute(words, self.environ, out, err), out.getvalue(), err.getvalue())

    async def process(self, *words):
        """As `cli`, in a process of its own."""
        return await self.run(sys.executable, "-m", "talaria", *words)

    async def run(self, *line):
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            *line, env=self.environ, cwd=self.folder, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe
        )
        out, err = await child.communicate()
        return Printed(child.returncode, out.decode(), err.decode())


@pytest.fixture
def machine(tmp_path):
    """With the `world` fixture, it shares that world's home."""
    yield (machine := Machine(tmp_path))
    if left := instance.find(Home(machine.home), "gateway"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(left.pid, signal.SIGKILL)
