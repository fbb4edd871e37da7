"""What the sandbox adds to a command, and the cost of a quick command, of 50 MB of output and of a large checkpoint."""

import asyncio
import contextlib
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from core.commands.quick import run_quick
from core.settings.terminal import QuickCommand
from core.terminals.terminals import Terminals
from tests.world.restricted_host import restrict
from tests.world.tool_rig import ToolRig

ROUNDS = 200
MODE_CHANGES = 10_000
FILES = 10_000


async def milliseconds(work):
    began = time.perf_counter()
    await work
    return 1000 * (time.perf_counter() - began)


def processor_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


@contextlib.asynccontextmanager
async def measured(name):
    stalls = [0.0]

    async def watch_the_loop():
        while True:
            stalls.append(await milliseconds(asyncio.sleep(0.005)) - 5)

    watching, began, used = asyncio.create_task(watch_the_loop()), time.perf_counter(), processor_seconds()
    yield
    watching.cancel()
    seconds, used = time.perf_counter() - began, processor_seconds() - used
    print(f"{name}: {seconds:.2f} s, {used:.2f} s of CPU, longest stall of the loop {max(stalls):.0f} ms")


async def commands(rig):
    confined = await rig.agent()
    rig.configure(terminal={"sandbox": "off"})
    free, quick = await rig.agent(), QuickCommand(command="echo up")
    await confined.call("write_file", path="note", content="hello")
    cases = {
        "a command in the sandbox": lambda: confined.sh("true"),
        "a command with the sandbox off": lambda: free.sh("true"),
        "read_file": lambda: confined.call("read_file", path="note"),
        "a quick command": lambda: run_quick(rig.services, quick),
    }
    rounds = [[await milliseconds(case()) for case in cases.values()] for _ in range(ROUNDS)]
    for name, times in zip(cases, zip(*rounds, strict=True), strict=True):
        print(f"{name}: median {statistics.median(times):.1f} ms, first {times[0]:.1f} ms")
    added = statistics.median(inside - outside for inside, outside, *_ in rounds)
    least = min(times[0] for times in rounds) - min(times[1] for times in rounds)  # other load affects this less
    print(f"confinement adds: median {added:.1f} ms, {least:.1f} ms between the fastest runs")
    async with measured(f"{MODE_CHANGES} changes of mode, each through the supervisor"):
        await confined.sh(f"chmod 600 $(yes note | head -n {MODE_CHANGES})")
    async with measured(f"{FILES} reads of a file by one program"):
        await confined.sh(f"cat $(yes note | head -n {FILES}) >/dev/null")
    async with measured("3 s of endless output"):
        await confined.sh("yes", timeout=3)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    async with measured("50 MB of output"):
        await confined.sh("yes a line of output | head -c 50000000")
    print(f"  peak memory grew by {(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024:.1f} MB")


async def checkpoints(rig):
    for number in range(FILES):
        (folder := rig.workspace / str(number // 100)).mkdir(exist_ok=True)
        (folder / f"{number}.py").write_text(f"value = {number}\n" * 60)
    await asyncio.sleep(0.1)  # a file that has only just changed is read again by the next checkpoint
    manager, profile = rig.services.get(Terminals).checkpoints, rig.services.profile
    for run, name in enumerate(
        (f"a first checkpoint of {FILES} files", "the next, with one file changed"), 1000
    ):  # new runs
        (rig.workspace / "note").write_text(name)
        async with measured(name):
            await manager.take_once(profile, rig.workspace, run, name)
    async with measured("a rollback of that file"), manager.open(profile, rig.workspace) as repository:
        repository.restore(repository.store.snapshots()[1], ".")


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with ToolRig(Path(folder)) as rig:
            await commands(rig)
            await checkpoints(rig)


if __name__ == "__main__":
    restrict(sys.argv[1:])  # `container` measures a host where the supervisor serves /proc
    uvloop.run(main())
