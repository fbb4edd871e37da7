"""The gateway under test: in the test's own process, or as a real one that can be killed."""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path

from gateway.config.profiles import find_home
from gateway.running import run_gateway
from gateway.wiring import Wiring

PROJECT = Path(__file__).parents[2]


class InProcess:
    """Its rates run as much faster as the simulator's do."""

    def __init__(self, environ, speed):
        self.environ, self.speed = environ, speed

    async def start(self):
        self.services = Wiring(find_home(self.environ), self.environ)
        for adapter in self.services.adapters.values():
            rates = tuple(replace(rate, seconds=rate.seconds / self.speed) for rate in adapter.limits.rates)
            adapter.limits = replace(adapter.limits, rates=rates)
        self.task = asyncio.create_task(run_gateway(self.services))

    async def stop(self):
        """With a drain, as on SIGTERM."""
        self.services.lifetime.end()
        await self.task
        await self.services.close()

    async def kill(self):
        """With no drain. Unlike a real kill, this lets `finally` blocks run."""
        self.task.cancel()
        await asyncio.wait([self.task])
        await self.services.close()


class Process:
    def __init__(self, environ, log):
        self.environ, self.log = environ, log

    async def start(self):
        with self.log.open("a") as log:
            self.process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "gateway", "gateway", "run"),
                env=self.environ | {"PYTHONPATH": str(PROJECT)},
                cwd=self.log.parent,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def stop(self):
        self.process.terminate()
        return await self.process.wait()

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
