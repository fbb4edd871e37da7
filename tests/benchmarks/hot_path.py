"""What the core spends on one message and on one quick command, with the platform and the model on loopback.

python -m tests.benchmarks.hot_path
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import uvloop

from core.chat.inbox import Inbox
from core.platforms.incoming import IncomingMessage
from core.platforms.types import Address, Author
from core.storage import sqlite
from tests.world.model import say
from tests.world.world import World

ROUNDS = 100


class Meter:
    """Times from the inbox accepting an event until `stop`, and counts round trips to the database's threads."""

    def __init__(self):
        self.trips, self._reading = 0, None
        execute = sqlite._execute

        def counted(*arguments):
            self.trips += 1
            return execute(*arguments)

        sqlite._execute = counted

    def stop(self):
        if self._reading and not self._reading.done():
            self._reading.set_result((time.perf_counter(), time.process_time(), self.trips))

    async def measure(self, world, text):
        times, work, trips = [], [], []
        for number in range(ROUNDS):
            user = world.user(f"user{number % 50}", "member")
            to = Address("telegram", user, direct=True)
            self._reading = asyncio.get_running_loop().create_future()
            began, idle, before = time.perf_counter(), time.process_time(), self.trips
            await world.services.get(Inbox).accept(IncomingMessage(f"{text}:{number}", to, Author(user, "ben"), text))
            ended, busy, after = await self._reading
            times.append(1000 * (ended - began))
            work.append(1000 * (busy - idle))
            trips.append(after - before)
            await world.settled()
        return "median {:.1f} ms, {:.1f} ms of CPU, {:.0f} database trips".format(
            *map(statistics.median, (times, work, trips))
        )


async def main():
    meter = Meter()
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder)) as world:
            world.configure(quick_commands={"hi": {"command": "echo hi"}})
            world.model.always(lambda _: meter.stop() or say("OK."))
            await world.admin().asks("hello")
            print("A message, until the model has its request:", await meter.measure(world, "hello"))

            adapter = world.services.adapters["telegram"]
            send = adapter.send
            adapter.send = lambda *arguments, **more: meter.stop() or send(*arguments, **more)
            print("A quick command, until its reply is being sent:", await meter.measure(world, "/hi"))


if __name__ == "__main__":
    uvloop.run(main())
