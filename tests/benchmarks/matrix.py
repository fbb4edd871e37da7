"""A turn on Matrix, plain and encrypted, against an instant model and a real Synapse; and the memory that it adds."""

import asyncio
import statistics
import sys
import tempfile
from pathlib import Path

import psutil

from tests.world.host import find_program
from tests.world.world import World

TURNS = 10  # all that Synapse's rate limit allows at once


async def time_turns(folder, *, encrypted):
    """A turn lasts from Synapse's time for the question to its time for the answer."""
    async with World(folder, "matrix", process=True) as world:
        world.configure(streaming={"enabled": False})
        world.configure_platform(reactions=False)
        matrix, user = world.platform, world.user("ana", "admin")
        chat = matrix.direct_chat(user, encrypted=encrypted)
        await world.start()
        process, turns = psutil.Process(world.gateway.process.pid), []
        for _ in range(TURNS):
            cpu = sum(process.cpu_times()[:2])
            question, _ = await matrix.people[user].read(chat, ref := await matrix.say(chat, "", user, "hello"))
            await world.admin("ana").sees("OK.")
            await world.settled()
            assert matrix.messages[-1].reply_to == ref
            waited = matrix.events[-1]["origin_server_ts"] - question["origin_server_ts"]
            turns.append((waited, 1000 * (sum(process.cpu_times()[:2]) - cpu)))
        (first, _), *later = turns
        waits, cpus = zip(*later, strict=True)
        kind = "encrypted" if encrypted else "plain"
        wait, cpu = statistics.median(waits), statistics.mean(cpus)
        print(f"{kind:9}  the first turn {first} ms, later ones {wait:.0f} ms and {cpu:.0f} ms of CPU")


async def measure_memory(folder, *platforms):
    async with World(folder, *platforms, process=True) as world:
        await world.start()
        for name in platforms:
            await world.on(name).admin().asks("hello")
        await asyncio.sleep(3)  # the menu is built after two seconds
        print(
            f"{' and '.join(platforms)}: {psutil.Process(world.gateway.process.pid).memory_info().rss / 2**20:.1f} MB"
        )


async def main():
    for encrypted in (False, True):
        with tempfile.TemporaryDirectory() as folder:
            await time_turns(Path(folder), encrypted=encrypted)
    for platforms in (["telegram"], ["telegram", "matrix"]):
        with tempfile.TemporaryDirectory() as folder:
            await measure_memory(Path(folder), *platforms)


if __name__ == "__main__":
    if not find_program("synapse_homeserver"):
        print("Skipped: .ci/run shows how to install Synapse.")
        sys.exit()
    asyncio.run(main())
