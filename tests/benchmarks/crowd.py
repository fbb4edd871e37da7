"""2,000 people ask at once, in private, on three platforms at their real rates: `python -m tests.benchmarks.crowd`.

The gateway is one real process with default settings. Exits 1 on a 429, an inexact answer, a last answer after 1.1
times the least time that the rates allow, or a peak of 200 MB.
"""

import asyncio
import itertools
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.bystander import memory_mb
from tests.benchmarks.floods import REST_SECONDS, Answers, answer, least_seconds
from tests.world.world import World

PEOPLE = {"telegram": 667, "discord": 667, "slack": 666}
GOAL, MAX_MB = 1.1, 200


async def wait_for_all(name, answers, began):
    """Print one platform's figures, and return its time, its least time, and whether every answer was right."""
    least = least_seconds(name, "private chats", PEOPLE[name])
    took = await answers.wait(began, least)
    return took, least, await answers.report(f"{name:9} {PEOPLE[name]} in private", took, least)


async def crowd(folder):
    async with World(folder, *PEOPLE, process=True) as world:
        world.configure(streaming={"edit_interval": None, "buffer_threshold": None})
        world.configure(platforms={name: {"allow_all_users": True} for name in PEOPLE})
        world.model.always(answer)
        await world.start()
        numbers, askers, answers = itertools.count(), [], {}
        for name, count in PEOPLE.items():
            view = world.on(name)
            await view.admin().asks("question 9999")
            askers.append([(next(numbers), view.stranger(f"user{number}")) for number in range(count)])
            answers[name] = Answers(view.platform, askers[-1])
        await asyncio.sleep(REST_SECONDS)

        began = time.monotonic()
        for number, person in filter(None, itertools.chain(*itertools.zip_longest(*askers))):
            await person.says(f"question {number}")
        results = await asyncio.gather(*(wait_for_all(name, each, began) for name, each in answers.items()))
        peak = memory_mb(world.gateway.process.pid, "VmHWM")

    times, least_times, are_right = zip(*results, strict=True)
    ratio = max(times) / max(least_times)
    print(f"all answered in {max(times):.1f} s, {ratio:.2f}× the least, in {peak:.0f} MB")
    return all(are_right) and ratio <= GOAL and peak < MAX_MB


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if asyncio.run(crowd(Path(scratch))) else 1)
