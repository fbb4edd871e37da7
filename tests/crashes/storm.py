"""A seeded stress test: four platforms and every source of runs, while the platforms, the model and the host fail.

`python -m tests.crashes.storm` runs the full-size version, and `--help` lists the sizes that can be changed.
"""

import argparse
import asyncio
import contextlib
import itertools
import random
import re
import resource
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.crashes.scenarios import REPEAT
from tests.crashes.storm_sources import GAVE_UP, TAG, Sources
from tests.world.awkward import AWKWARD_ANSWERS
from tests.world.gitea import Gitea
from tests.world.host import find_program
from tests.world.model import call, say
from tests.world.platform import Fault
from tests.world.platforms import MAIN_PLATFORMS
from tests.world.rig import until
from tests.world.world import World

QUESTION = re.compile(r"p(\d+)q(\d+)")
FAULTS = (Fault.THROTTLED, Fault.UNAVAILABLE, Fault.LOST_RESPONSE)
BURSTS = (Fault.SERVER_ERROR, Fault.GATEWAY_TIMEOUT, Fault.FORBIDDEN)
SHORTAGES = {"descriptors": resource.RLIMIT_NOFILE, "disk": resource.RLIMIT_FSIZE}
MAX_SHORTAGE_SECONDS = 5
BACKLOG_MESSAGE = re.compile(r"backlog(\d+)\.")
ADMINS = 9
ANSWERS_PER_CUT_STREAM = 30


@dataclass
class Report:
    counts: Counter = field(default_factory=Counter)
    broken: list[str] = field(default_factory=list)  # descriptions of the promises that were broken
    resources: list[Counter] = field(default_factory=list)  # the process's resource use after each round with no kill


class Storm:
    """In each round everyone asks one question, and in the first `work_rounds` each source starts some work.

    Three rounds have a burst of errors on every platform, and two have a shortage in the gateway's process. The last
    third has no kills, so that leaks would show. Before it come a backlog and the awkward answers.
    """

    def __init__(self, world, people, rounds, kills, burst_seconds, backlog, work_rounds, seed, repository=None):
        self.burst_seconds, self.backlog, self.work_rounds = burst_seconds, backlog, work_rounds
        self.world, self.rounds, self.random = world, rounds, random.Random(seed)
        self.size, self.report = people, Report()
        self.sources = Sources(world, self.report, repository)
        self.events = 0  # sent so far
        self._answers, self._faults = itertools.count(1), itertools.cycle(FAULTS)
        self.kills = Counter(self.random.randrange(1, 2 * rounds // 3) for _ in range(kills))

    async def run(self):
        world = self.world
        world.configure(allow_all_users=True, approvals={"mode": "off"}, agent={"api_max_retries": 8})
        world.model.always(self._reply)
        for platform in world.platforms.values():
            platform.lacks -= {"strangers"}  # everyone is admitted, so they can sign in to the web page too
        await world.start()
        views = [world.on(name) for name in world.platforms]
        self.people = []
        for number in range(self.size):
            view = views[number % len(views)]
            add_person = view.admin if number < ADMINS else view.stranger
            self.people.append(add_person(f"user{number}"))
        await self.sources.open_chats(views)
        await self._settle(len(views))
        began = time.monotonic()
        for number in range(self.rounds):
            if number == 2 * self.rounds // 3:
                await self._backlog(views)
                await self._awkward_answers(views)
            await self._round(number)
            print(f"Round {number + 1} of {self.rounds} ended after {time.monotonic() - began:.0f} s", flush=True)
        await world.stop()
        self._check_promises()
        self.sources.check_promises()
        return self.report

    async def _round(self, number):
        kill_at = Counter(self.random.randrange(self.size) for _ in range(self.kills[number]))
        self._start_bursts(number)
        meanwhile = [asyncio.create_task(self._shortage(number))]
        if number < self.work_rounds:
            meanwhile.append(asyncio.create_task(self.sources.start_round(number)))
        for index, person in enumerate(self.people):
            await person.says(f"p{index}q{number}")
            await asyncio.sleep(0.005)
            if number and self.random.random() < 0.1:  # the first round lets the bot learn each chat
                await self._inject_fault(person.room.world.platform)
            for _ in range(kill_at[index]):
                self.report.counts["kills"] += 1
                await self.world.crash(between_sends=False)
                await self._start_again()
        await asyncio.gather(*meanwhile)
        await self.sources.wait_for_results(120 + 2 * self.burst_seconds)
        await self._settle(self.size)
        self.world.model.requests.clear()
        if number >= 2 * self.rounds // 3:
            self.report.resources.append(await self._measure_resources())

    async def _start_again(self):
        await self.world.gateway.start()
        await until(lambda: all(each.connected.is_set() for each in self.world.platforms.values()), 60)
        self.world.state = "up"
        await asyncio.sleep(0.5)  # so that the next kill meets work that has resumed

    async def _settle(self, new_events):
        """Wait until this many more events have been stored, and everything has been answered."""
        self.events += new_events
        await until(lambda: self.world.rows("SELECT count(*) FROM inbox")[0][0] >= self.events, 120)
        await self.world.settled(120 + 2 * self.burst_seconds)

    def _start_bursts(self, number):
        """In rounds 1 to 3, give each platform each kind of burst once. The first is the longest."""
        if 1 <= number <= len(BURSTS):
            for offset, platform in enumerate(filter(_has_faults, self.world.platforms.values())):
                fault = BURSTS[(number + offset) % len(BURSTS)]
                platform.fail_for(self.burst_seconds / number**2, fault)
                self.report.counts[f"bursts of {fault.name.lower()}"] += 1

    async def _shortage(self, number):
        """In rounds 4 and 5, let the gateway open no descriptor, and then write to no file, for a while."""
        if not 0 <= (index := number - len(BURSTS) - 1) < len(SHORTAGES):
            return
        name, limit = list(SHORTAGES.items())[index]
        await asyncio.sleep(0.05)  # so that some turns are under way
        await until(lambda: self.world.state == "up", 60)
        pid = self.world.gateway.pid
        before = resource.prlimit(pid, limit)
        resource.prlimit(pid, limit, (0, before[1]))
        self.report.counts[f"shortages of {name}"] += 1
        await asyncio.sleep(min(self.burst_seconds, MAX_SHORTAGE_SECONDS))
        if self.world.state == "up" and self.world.gateway.pid == pid:
            resource.prlimit(pid, limit, before)

    async def _backlog(self, views):
        """Let one person on each platform send many messages while the gateway is down. Each must get an answer."""
        people = [view.member("backlog") for view in views]
        for person in people:
            await person.asks("hello")
        await self._settle(len(people))
        await self.world.crash()
        for person in people:
            for number in range(self.backlog):
                await person.room.world.platform.say(person.room.chat, "", person.id, f"backlog{number}.")
        await self._start_again()
        await self._settle(len(people) * self.backlog)
        for person in people:
            answered = set(BACKLOG_MESSAGE.findall(" ".join(person.room.texts)))
            self.report.counts["backlog answered"] += len(answered)
            if len(answered) < self.backlog:
                self.report.broken.append(f"{person.room.world.platform.name} answered {len(answered)} of a backlog")

    async def _awkward_answers(self, views):
        asked = [(name, view.member(name.replace(" ", "_"))) for view in views for name in AWKWARD_ANSWERS]
        for name, person in asked:
            await person.says(f"awkward: {name}")
        await self._settle(len(asked))
        for name, person in asked:
            files = (content.decode() for message in person.room.messages for content in message.files.values())
            if any("The end." in text for text in (*person.room.texts, *files)):
                self.report.counts["awkward answers"] += 1
            else:
                self.report.broken.append(f"{name} did not arrive whole on {person.room.world.platform.name}")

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
        if self.random.random() < 0.1 or not _has_faults(platform):
            self.report.counts["dropped sockets"] += 1
            await platform.drop_connections()
            return
        call_kind = self.random.choice(("send", "edit"))
        if not platform.faults[call_kind]:
            fault = next(self._faults)
            self.report.counts[fault.name.lower()] += 1
            platform.fail_next(call_kind, fault)

    def _reply(self, request):
        if awkward := AWKWARD_ANSWERS.get(request.last.rpartition("awkward: ")[2]):
            return say(f"{awkward}\n\nThe end.")
        if not (questions := QUESTION.findall(request.text)):
            backlog = dict.fromkeys(f"{each[0]} " for each in BACKLOG_MESSAGE.finditer(request.text))
            return self.sources.reply(request) or say("Read: ", *backlog)
        if len({person for person, _ in questions}) > 1 or TAG.search(request.text):
            self.report.broken.append(f"one request holds {questions} {TAG.findall(request.text)}")
        person, number = questions[-1]
        if int(person) < ADMINS and request.body["messages"][-1]["role"] != "tool":
            return call("terminal", command=f"echo p{person}q{number} >> tally")
        is_cut = next(self._answers) % ANSWERS_PER_CUT_STREAM == 0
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
            gave_up = sum(GAVE_UP in each.text for each in messages)
            counts["reported as failed"] += gave_up
            missing = [number for number in range(self.rounds) if not self._is_answered(messages, f"p{index}q{number}")]
            if len(missing) > gave_up:
                broken.append(f"person {index} lost {missing}")
        ran = Counter(word for file in self.world.home.glob("workspaces/**/tally") for word in file.read_text().split())
        counts["unrepeatable calls"] = len(ran)
        broken += [f"{question} ran {times} times" for question, times in ran.items() if times > 1]
        broken += [
            f"given up unreported: {failure}"
            for (failure,) in self.world.rows("SELECT failure FROM outbox WHERE failure IS NOT NULL AND NOT reported")
        ]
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


def _has_faults(platform):
    return "faults" not in platform.lacks


async def storm(folder, gitea, *, seed=1, **sizes):
    async with World(folder, *MAIN_PLATFORMS, "web", forked=True) as world:
        return await Storm(world, **sizes, seed=seed, repository=gitea and gitea.new_repository()).run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    defaults = {"people": 500, "rounds": 20, "kills": 50, "burst-seconds": 60, "backlog": 70}
    for option, default in (defaults | {"work-rounds": 20, "seed": 1}).items():
        parser.add_argument(f"--{option}", type=int, default=default)
    sizes = vars(parser.parse_args())
    server = Gitea() if find_program("gitea") else contextlib.nullcontext()
    with tempfile.TemporaryDirectory() as scratch, server as forge:
        result = asyncio.run(storm(Path(scratch), forge, **sizes))
    print(dict(result.counts), *map(dict, result.resources), *result.broken, sep="\n")
    raise SystemExit(bool(result.broken))
