"""The time that a batch adds to its slowest subagent, the memory of each, and the idle CPU cost of stored jobs."""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from core.cron import jobs
from core.platforms.types import OPERATOR
from gateway.config.profiles import find_home
from gateway.wiring import Wiring
from tests.world.model import Gate, call, say
from tests.world.world import World

ROUNDS = 12
PAUSES = (0.02, 0.05, 0.1)  # seconds
CHILDREN = 100
JOBS = 10_000
IDLE_SECONDS = 65  # long enough for the scheduler to look at the clock


def by_child(request):
    return "You are a subagent" in request.system


def delegating(*goals):
    return call("delegate_task", tasks=[{"goal": str(goal)} for goal in goals])


async def batch_time(world):
    world.configure(delegation={"max_async_children": 0})
    ana, marks, added = world.admin(), [], []

    def answer(request):
        if by_child(request):
            return say(float(request.last), "Done.")
        marks.append(time.perf_counter())
        return say("All in.") if '"results"' in request.last else delegating(*PAUSES)

    world.model.always(answer)
    await world.start()
    for _ in range(ROUNDS + 1):
        await ana.says("go")
        await ana.sees("All in.")
        added.append(1000 * (marks[-1] - marks[-2] - max(PAUSES)))
        await ana.says("/new --yes")
        await ana.sees("new session")
    own = [1000 * (each - max(PAUSES)) for (each,) in world.rows("SELECT ended_at - created_at FROM batches")]
    print("Beyond the pause of the slowest of three children:")
    for name, times in (("from a batch's start to its end", own), ("between the parent's two model calls", added)):
        print(f"  {name}: {statistics.median(times[1:]):.1f} ms (median), {min(times):.1f} ms (least)")


async def child_memory(world):
    world.configure(delegation={"max_concurrent_children": CHILDREN, "max_async_children": 0})
    ana, gate = world.admin(), Gate()
    world.model.will(delegating("warm up"), say("Warm."), say("Ready."), delegating(*range(CHILDREN)))
    world.model.always(lambda request: say(gate, "Done.") if by_child(request) else say("All in."))
    await ana.says("first")
    await ana.sees("Ready.")
    before = resident_megabytes(world)
    await ana.says("go")
    await gate.reached(CHILDREN)
    print(f"{CHILDREN} children at once take {(resident_megabytes(world) - before) / CHILDREN:.3f} MB each")
    gate.open()
    await ana.sees("All in.")


async def idle_cpu(world, count):
    services = Wiring(find_home(world.environ), world.environ)
    yearly = (jobs.Job(f"j{n}", OPERATOR, f"{n % 60} 3 29 2 *", "Look.") for n in range(count))
    await services.db.write(lambda tx: [jobs.add(services, tx, job) for job in yearly])
    await services.close()
    await world.start()
    await asyncio.sleep(10)
    before = cpu_seconds(world)
    await asyncio.sleep(IDLE_SECONDS)
    print(f"With {count:,} jobs, {IDLE_SECONDS} idle seconds take {1000 * (cpu_seconds(world) - before):.1f} ms of CPU")


def cpu_seconds(world):
    threads = Path(f"/proc/{world.gateway.process.pid}/task").glob("*/schedstat")
    return sum(int(each.read_text().split()[0]) for each in threads) / 1e9


def resident_megabytes(world):
    return int(Path(f"/proc/{world.gateway.process.pid}/statm").read_text().split()[1]) * 4096 / 1e6


async def in_a_world(measure, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        async with World(Path(folder), process=True) as world:
            world.configure(auxiliary={"title_generation": {"enabled": False}})
            await measure(world, *arguments)


async def main(parts):
    if "batch" in parts:
        await in_a_world(batch_time)
    if "memory" in parts:
        await in_a_world(child_memory)
    if "idle" in parts:
        await asyncio.gather(in_a_world(idle_cpu, 0), in_a_world(idle_cpu, JOBS))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:] or ("batch", "memory", "idle")))
