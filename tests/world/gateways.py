"""The gateway under test: in the test's own process, or as a real one that can be killed."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

from core.platforms.types import WEB
from gateway.config.profiles import find_home
from gateway.service.gateway_process import run_gateway
from gateway.web.gateway_page import attach_page
from gateway.wiring import Wiring
from tests.world.rig import until

PROJECT = Path(__file__).parents[2]


class InProcessGateway:
    """A gateway in the test's own process. Its rate limits are sped up to match the simulator's."""

    def __init__(self, environ, speed):
        self.environ, self.speed = environ, speed
        self.printed = []

    async def start(self):
        self.services = Wiring(find_home(self.environ), self.environ)
        for adapter in self.services.adapters.values():
            rates = tuple(replace(rate, seconds=rate.seconds / self.speed) for rate in adapter.limits.rate_limits)
            adapter.limits = replace(adapter.limits, rate_limits=rates)
        if WEB in self.services.adapters:
            attach_page(self.services, self.printed.append)
        self.task = asyncio.create_task(run_gateway(self.services))

    async def stop(self):
        """Stop after finishing the work in progress, as on SIGTERM."""
        self.services.lifetime.stop()
        await self.task
        await self.services.close()

    async def kill(self):
        """Stop at once. Unlike a real kill, this lets `finally` blocks run."""
        self.task.cancel()
        await asyncio.wait([self.task])
        await self.services.close()


class ProcessGateway:
    """A gateway in a real process."""

    def __init__(self, environ, log):
        self.environ, self.log = environ, log

    async def start(self):
        self.process = await _spawn(("talaria", "gateway", "run"), self.environ, self.log)

    async def stop(self):
        self.process.terminate()
        return await self.process.wait()

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()


class ForkedGateway:
    """Real gateway processes from `fork_server`, for tests that need many."""

    def __init__(self, environ, log, speed):
        self.environ, self.log, self.speed = environ, log, speed
        self.dies_at_new_board_steps = False
        self._fork_server, self._counter = None, log.with_name("steps_left.txt")

    def die_at_step(self, step):
        """Make the running gateway, or else the next, kill itself at this durable step from now."""
        self._counter.touch()
        with self._counter.open("r+b") as file:
            file.write(b"%04d" % step)

    @property
    def has_reached_fatal_step(self):
        return int(self._counter.read_bytes()) == 0

    async def start(self):
        if self._fork_server is None:
            arguments = ("tests.world.fork_server", str(self.speed))
            self._fork_server = await _spawn(arguments, self.environ, self.log, asyncio.subprocess.PIPE)
        self._fork_server.stdin.write(b"board\n" if self.dies_at_new_board_steps else b"\n")
        self.pid = int(await self._fork_server.stdout.readline())
        self.ended = asyncio.create_task(self._fork_server.stdout.readline())

    async def stop(self):
        return await self._signal(signal.SIGTERM)

    async def kill(self):
        await self._signal(signal.SIGKILL)

    async def count_objects(self):
        (report := self.log.parent / "object_counts.json").unlink(missing_ok=True)
        os.kill(self.pid, signal.SIGUSR2)
        await until(report.exists)
        return json.loads(report.read_text())

    async def close(self):
        await self.kill()
        self._fork_server.kill()  # and with it a gateway whose start was cancelled
        await self._fork_server.wait()

    async def _signal(self, number):
        if not self.ended.done():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
        return int(await self.ended)


async def _spawn(arguments, environ, log, pipe=None):
    with log.open("a") as output:
        return await asyncio.create_subprocess_exec(
            sys.executable,
            "-m",
            *arguments,
            env=environ | {"PYTHONPATH": str(PROJECT)},
            cwd=log.parent,
            stdin=pipe or asyncio.subprocess.DEVNULL,
            stdout=pipe or output,
            stderr=output,
        )
