"""A seeded stress test: many people on all three platforms, with platform faults, cut model streams and kills.

`python -m tests.crashes.storm` runs the full-size version.
"""

import asyncio
import random
import re
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from adapters import PLATFORMS
from tests.world.model import call, say
from tests.world.platform import Fault
from tests.world.rig import until
from tests.world.world import World

QUESTION = re.compile(r"p(\d+)q(\d+)")
REPEAT = "(may be a repeat)"
FAULTS = (Fault.THROTTLED, Fault.UNAVAILABLE, Fault.LOST_RESPONSE)
ADMINS = 9


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    broken: list[str] = field(default_factory=list)  # descriptions of the promises that were broken
    resources: list[Counter] = field(default_factory=list)  # the process's resource use after each round with no kill


class Storm:
    """In each round everyone asks one question. The last third has no kills, so that leaks would show."""

    def __init__(self, world, people, rounds, kills, seed):
        self.world, self.rounds, self.random = world, rounds, random.Random(seed)
        self.size, self.report = people, Report()
        self.kills = Counter(self.random.randrange(1, 2 * rounds // 3) for _ in range(kills))

    async def run(self):
        world = self.world
        world.configure(allow_all_users=True, approvals={"mode": "off"}, agent={"api_max_retries": 8})
        world.model.always(self._reply)
        await world.start()
        views = [world.on(name) for name in PLATFORMS]
        self.people = []
        for number in range(self.size):
            view = views[number % len(views)]
            add_person = view.admin if number < ADMINS else view.stranger
            self.people.append(add_person(f"user{number}"))
        for number in range(self.rounds):
            await self._round(number)
        await world.stop()
        self._check_promises()
        return self.report

    async def _round(self, number):
        kill_at = Counter(self.random.randrange(self.size) for _ in range(self.kills[number]))
        for index, person in enumerate(self.people):
            await person.says(f"p{index}q{number}")
            await asyncio.sleep(0.005)
            if number and self.random.random() < 0.1:  # the first round lets the bot learn each chat
                await self._inject_fault(person.room.world.platform)
            for _ in range(kill_at[index]):
                self.report.counts["kills"] += 1
                await self.world.crash(between_sends=False)
                await self.world.gateway.start()
                self.world.state = "up"
                await until(lambda: all(each.connected.is_set() for each in self.world.platforms.values()), 60)
                await asyncio.sleep(0.5)
        asked = (number + 1) * self.size
        await until(lambda: self.world.rows("SELECT count(*) FROM inbox")[0][0] >= asked, 120)
        await self.world.settled(120)
        self.world.model.requests.clear()
        if number >= 2 * self.rounds // 3:
            self.report.resources.append(await self._measure_resources())

    async def _measure_resources(self):
        process, object_counts = psutil.Process(self.world.gateway.pid), await self.world.gateway.count_objects()
        return Counter(
            MB=process.memory_info().rss >> 20,
            files=process.num_fds(),
            threads=process.num_threads(),
            tasks=object_counts["tasks"],
            objects=sum(object_counts["objects"].values()),
        )

    async def _inject_fault(self, platform):
        if self.random.random() < 0.1:
            self.report.counts["dropped sockets"] += 1
            await platform.drop_connections()
            return
        call_kind = self.random.choice(("send", "edit"))
        if not platform.faults[call_kind]:
            fault = self.random.choice(FAULTS)
            self.report.counts[fault.name.lower()] += 1
            platform.fail_next(call_kind, fault)

    def _reply(self, request):
        questions = QUESTION.findall(request.text)
        if len({person for person, _ in questions}) > 1:
            self.report.broken.append(f"one request holds {questions}")
        person, number = questions[-1]
        if int(person) < ADMINS and request.body["messages"][-1]["role"] != "tool":
            return call("terminal", command=f"echo p{person}q{number} >> tally")
        is_cut = self.random.random() < 0.03
        self.report.counts["cut streams"] += is_cut
        return say(f"p{person}q{number} begins", 0.03, " and ends.", dropped=4 if is_cut else 0)

    def _check_promises(self):
        counts, broken = self.report.counts, self.report.broken
        by_chat = defaultdict(list)
        for platform in self.world.platforms.values():
            for message in platform.messages:
                by_chat[platform.name, message.chat].append(message)
            limits = [each for each in platform.violations if re.search("429|Too Many", each)]
            counts.update(f"not asked for on {platform.name}: {each}" for each in limits)
            platform.violations[:] = [each for each in platform.violations if each not in limits]
        for index, person in enumerate(self.people):
            messages = by_chat[person.room.world.platform.name, person.room.chat]
            frames = [frame for message in messages for frame in message.frames]
            askers = {int(asker) for frame in frames for asker, _ in QUESTION.findall(frame)}
            if askers - {index}:
                broken.append(f"person {index} saw another's answer")
            gave_up = sum("so it gave up" in each.text for each in messages)
            counts["reported as failed"] += gave_up
            missing = [number for number in range(self.rounds) if not self._is_answered(messages, f"p{index}q{number}")]
            if len(missing) > gave_up:
                broken.append(f"person {index} lost {missing}")
        ran = Counter((self.world.workspace / "tally").read_text().split())
        counts["unrepeatable calls"] = len(ran)
        broken += [f"{question} ran {times} times" for question, times in ran.items() if times > 1]
        if "Traceback" in (log := self.world.gateway.log.read_text()):
            broken.append(log[log.index("Traceback") - 200 :][:4000])

    def _is_answered(self, messages, question):
        copies = [each for each in messages if f"{question} begins" in each.text]
        marked = sum(REPEAT in each.text for each in copies)
        is_unfinished = any(each.streaming or "and ends." not in each.text for each in copies)
        if len(copies) - marked > 1 or (is_unfinished and not marked):
            self.report.broken.append(f"an unmarked repeat or stub: {[each.text for each in copies]}")
        is_whole = any("and ends." in each.text for each in copies)
        self.report.counts.update({"answered": is_whole, "marked as repeats": marked})
        return is_whole


async def storm(folder, *, people, rounds, kills, seed=1):
    async with World(folder, *PLATFORMS, forked=True) as world:
        return await Storm(world, people, rounds, kills, seed).run()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        result = asyncio.run(storm(Path(scratch), people=500, rounds=20, kills=50))
    print(dict(result.counts), *map(dict, result.resources), *result.broken, sep="\n")
    raise SystemExit(bool(result.broken))
