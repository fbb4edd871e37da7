"""Features as people call them, small and large, in one real gateway that is connected to all three platforms.

The platforms' rates run 100 times faster, so that the times are the gateway's own. A stall is the longest that its
event loop was late with a ping to the watchdog.
"""

import asyncio
import contextlib
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from core.base.secrets import Secrets
from core.models.messages import Assistant, User
from core.platforms.audience import Audience
from core.sessions import sessions, transcript
from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database
from tests.world.gateways import PROJECT
from tests.world.model import call, say
from tests.world.platforms import MAIN_PLATFORMS
from tests.world.world import World

PING_SECONDS = 0.01
SO_TIMESTAMP = 29
PARAGRAPH = (
    "Some **bold** words, `code`, a [link](https://example.com) and 中文 text.\n\n- one\n- two\n\n```py\nx = 1\n```\n\n"
)
CHAT_COMMANDS = ("/help", "/status", "/sessions", "/usage", "/model", "/kanban", "/cron list", "/skills", "/insights")
CLI_COMMANDS = (
    *("help", "status", "config check", "sessions list", "insights", "kanban list", "cron list", "pairing list"),
    *("approvals list", "profile list", "tools list", "skills list", "mcp list", "fallback list", "logs"),
    *("model list", "memory list", "checkpoints", "usage", "auth status", "slack manifest", "completion bash"),
)


class Watchdog(threading.Thread):
    def __init__(self, path):
        super().__init__(daemon=True)
        self.longest_gap, self._socket = 0, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        self._socket.bind(str(path))
        self.start()

    def run(self):
        """Use the kernel's timestamp of each ping, since the simulators can keep this thread waiting."""
        last = time.time()
        while stamps := self._socket.recvmsg(4096, 64)[1]:
            seconds, micros = struct.unpack("ll", stamps[0][2])
            now = seconds + micros / 1e6
            self.longest_gap, last = max(self.longest_gap, now - last), now


class Bench:
    def __init__(self, world):
        self.world, self.watchdog = world, Watchdog(world.folder / "notify")
        world.environ |= {"NOTIFY_SOCKET": str(world.folder / "notify"), "WATCHDOG_USEC": str(int(2e6 * PING_SECONDS))}

    def cpu(self):
        threads = Path(f"/proc/{self.world.gateway.pid}/task").glob("*/schedstat")
        return sum(int(each.read_text().split()[0]) for each in threads) / 1e9

    def megabytes(self):
        return psutil.Process(self.world.gateway.pid).memory_info().rss / 2**20

    @contextlib.asynccontextmanager
    async def timing(self, name):
        await self.world.settled()
        self.watchdog.longest_gap, cpu, began = 0, self.cpu(), time.monotonic()
        yield
        took, cpu, stall = time.monotonic() - began, self.cpu() - cpu, max(0, self.watchdog.longest_gap - PING_SECONDS)
        figures = (
            f"{1000 * took:7.0f} ms {1000 * cpu:6.0f} ms CPU {1000 * stall:5.0f} ms stall {self.megabytes():4.0f} MB"
        )
        print(f"{name:48}{figures}", flush=True)

    async def answers(self, person, platform):
        async with self.timing(f"{platform}: a turn"):
            await person.asks("hi")
        for size in (20_000, 200_000):
            end = f"End of {size}."
            text = PARAGRAPH * (size // len(PARAGRAPH)) + end
            chunks = [chunk for at in range(0, len(text), size // 100) for chunk in (text[at : at + size // 100], 0.02)]
            self.world.model.will(say(*chunks))
            async with self.timing(f"{platform}: {size:,} characters over 2 s"):
                await person.asks("write at length")
                await self.world.settled()
            last = person.room.messages[-1]
            assert end in last.text or any(end.encode() in file for file in last.files.values())
            await person.asks("/new --yes")

    async def commands(self, person, label):
        for line in CHAT_COMMANDS:
            async with self.timing(f"{label}: {line}"):
                await person.asks(line)

    async def history(self, person):
        await person.asks("/new --yes")
        for count in (200, 1800):
            await self._write(lambda tx, count=count: _add_messages(tx, person, count))
            await person.asks("warm")
            async with self.timing(f"a turn after {count:,} more messages"):
                await person.asks("hi")
        await self._write(
            lambda tx: [
                sessions.create(tx, f"telegram:{n % 500}", Audience.person(f"telegram:{n % 500}"))
                for n in range(100_000)
            ]
        )
        await person.asks("/new --yes")
        await self.commands(person, "100,000 sessions")

    async def tools(self, person):
        for megabytes in (5, 50):
            self.world.model.will(
                call("terminal", command=f"yes | head -c {megabytes}000000"), say(f"Read {megabytes}.")
            )
            async with self.timing(f"{megabytes} MB of a command's output"):
                await person.says("run it")
                await person.sees(f"Read {megabytes}.")

    async def _write(self, work):
        database = Database(self.world.home / "talaria.db", MAIN_SCHEMA)
        await database.write(work)
        await database.close()


def _add_messages(tx, person, count):
    session = tx.value("SELECT session FROM conversations WHERE key LIKE ?", f"telegram|{person.room.chat}|%")
    for number in range(count):
        transcript.append(tx, session, None, (Assistant if number % 2 else User)("Some words. " * 15), Secrets())


def time_cli(world):
    for line in CLI_COMMANDS:
        times = []
        for _ in range(3):
            began, command = time.monotonic(), [sys.executable, "-m", "talaria", *line.split()]
            subprocess.run(command, env=world.environ, cwd=PROJECT, check=True, capture_output=True)
            times.append(time.monotonic() - began)
        print(f"{'talaria ' + line:48}{1000 * statistics.median(times):7.0f} ms", flush=True)


async def idle(world):
    """Measure an idle gateway that has no watchdog to ping."""
    await world.admin().asks("hi")
    await asyncio.sleep(5)
    process = psutil.Process(world.gateway.process.pid)
    before = sum(process.cpu_times()[:2])
    await asyncio.sleep(20)
    used, size = sum(process.cpu_times()[:2]) - before, process.memory_info().rss / 2**20
    print(f"Idle on three platforms: {1000 * used:.0f} ms of CPU in 20 s, {size:.0f} MB", flush=True)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder), *MAIN_PLATFORMS, process=True) as world:
            await idle(world)
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder), *MAIN_PLATFORMS, forked=True) as world:
            bench = Bench(world)
            world.configure(streaming={"edit_interval": 0.8}, compression={"enabled": False}, approvals={"mode": "off"})
            world.configure(model={"context_length": 1_000_000})
            await world.start()
            people = {name: world.on(name).admin() for name in MAIN_PLATFORMS}
            for person in people.values():
                await person.asks("hello")
            await asyncio.sleep(3)  # the menus are set
            for name, person in people.items():
                await bench.answers(person, name)
                await bench.commands(person, name)
            await bench.tools(people["telegram"])
            await bench.history(people["telegram"])
            await asyncio.to_thread(time_cli, world)


if __name__ == "__main__":
    asyncio.run(main())
