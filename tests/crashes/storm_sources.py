"""The storm's work that no person's message starts: events, alerts, heartbeats, jobs and cards."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass

import yaml

from tests.crashes.scenarios import REPEAT
from tests.world.boards import card_in
from tests.world.coding_agents import ScriptedAgent
from tests.world.heartbeats import make_heartbeat_due
from tests.world.model import call, calls, say
from tests.world.rig import until
from tests.world.shortcuts import put
from tests.world.webhooks import WebhookSender

TAG = re.compile(r"work0[a-z]+0\d+x")
RESULT = "The result is in."
GAVE_UP = "so it gave up"
ROUTES = {
    "run": {},
    "post": {"deliver_only": True, "prompt": f"{{tag}} {RESULT}"},
    "card": {"card": {"assignee": "default"}},
    "agent": {"card": {"assignee": "coder"}, "role": "admin"},
    "repo": {"card": {"assignee": "default"}, "repo": "shop"},
}


@dataclass(frozen=True)
class Work:
    kind: str
    tag: str
    room: object  # where its result belongs

    @property
    def texts(self):
        """What the bot has posted in its chat, in any thread."""
        return [each.text for each in self.room.world.platform.messages if each.chat == self.room.chat]

    @property
    def results(self):
        return [text for text in self.texts if self.tag in text and RESULT in text]


class Sources:
    """Each round starts one piece of work of each kind, and each kind reports to the platforms in turn."""

    def __init__(self, world, report, repository=None):
        """Call this before the gateway starts. With no `repository`, there are no cards on one."""
        self.world, self.report, self.repository = world, report, repository
        self.kinds = [*(kind for kind in ROUTES if repository or kind != "repo"), "alert", "heartbeat", "job"]
        self.started, self.sender = [], WebhookSender(world)
        agent = ScriptedAgent(world)
        agent.will(f"say({RESULT!r})")
        put(world.home / "profiles/coder/config.yaml", yaml.safe_dump(agent.profile_settings))
        world.configure(kanban={"failure_limit": 20, "retry_backoff_seconds": 0})  # three kills in a row fail a run
        if repository:
            repository.add_to(world, poll_seconds=1)

    async def open_chats(self, views):
        """Give each platform a person who gets the results, and a watched room if it has rooms."""
        self.readers = [view.member("reader") for view in views]
        self.monitors = [
            view.group("alerts").stranger("monitor", bot=True) for view in views if "groups" not in view.platform.lacks
        ]
        routes = {f"alert-{_platform_of(each.room)}": {"watch": _label_of(each.room)} for each in self.monitors}
        for reader in self.readers:
            common = {"prompt": "{tag}", "deliver": _label_of(reader.room)}
            for kind in ROUTES.keys() & self.kinds:
                routes[f"{kind}-{_platform_of(reader.room)}"] = common | ROUTES[kind]
            await reader.asks(f"/heartbeat every 9h Check {_platform_of(reader.room)}.")
        self.world.configure(webhook={"routes": routes})

    async def start_round(self, number):
        await asyncio.gather(*(self._start(kind, number, number + offset) for offset, kind in enumerate(self.kinds)))

    async def _start(self, kind, number, turn):
        people = self.monitors if kind == "alert" else self.readers
        person, tag = people[turn % len(people)], f"work0{kind}0{number}x"
        self.started.append(Work(kind, tag, room := person.room))
        if kind == "alert":
            await person.says(tag)
        elif kind == "heartbeat":
            await make_heartbeat_due(self.world, f"Check {_platform_of(room)}.")
        elif kind == "job":
            name = f"job{number}"
            for words in (("create", "every 9h", tag, "--name", name, "--deliver", _label_of(room)), ("run", name)):
                assert (printed := await self.world.cli("cron", *words)).code == 0, printed.err
        else:
            answer = await self.sender.send_until_answered(f"{kind}-{_platform_of(room)}", {"tag": tag}, sender_id=tag)
            assert answer.is_success, answer.text

    def reply(self, request):
        """Return the model's reply, or None if the request is not for this work."""
        if "# Card t_" in request.text:
            done = call("kanban_complete", summary=RESULT)
            is_on_repository = card_in(request)[1].startswith("work0repo")
            return calls(call("write_file", path="login.py", content="fixed"), done) if is_on_repository else done
        if "[A heartbeat" in request.last:
            tag = next(work.tag for work in reversed(self.started) if work.kind == "heartbeat")
        elif found := TAG.search(request.last):
            tag = found[0]
        else:
            return None
        return say(f"{tag} {RESULT}")

    async def wait_for_results(self, seconds):
        try:
            await until(lambda: not self._lost(), seconds)
        except TimeoutError:
            raise AssertionError(f"never finished: {[(work.tag, work.texts) for work in self._lost()]}") from None

    def _lost(self):
        """Return the work that has no result, unless its chat has as many notices of failure."""
        missing = [work for work in self.started if not work.results]
        by_chat = Counter(_label_of(work.room) for work in missing)
        lost = [work for work in missing if by_chat[_label_of(work.room)] > "".join(work.texts).count(GAVE_UP)]
        on_repository = [work for work in self.started if work.kind == "repo"]
        links = {text for work in on_repository for text in re.findall(r"/pulls/\d+", " ".join(work.texts))}
        return lost or (on_repository if len(links) < len(on_repository) else [])

    def check_promises(self):
        broken = self.report.broken
        homes = {work.tag: _label_of(work.room) for work in self.started}
        for name, platform in self.world.platforms.items():
            for message in platform.messages:
                tags = TAG.findall(" ".join(message.frames))
                broken += [f"{tag} was shown in another chat" for tag in tags if homes[tag] != f"{name}:{message.chat}"]
        for work in self.started:
            self.report.counts[f"results: {work.kind}"] += bool(work.results)
            if sum(REPEAT not in text for text in work.results) > 1:
                broken.append(f"an unmarked repeat: {work.results}")
        expected = Counter(work.kind for work in self.started)
        runs = Counter(source for (source,) in self.world.rows("SELECT work ->> 'source' FROM runs"))
        made = {
            "runs of events": (runs["webhook"], expected["run"] + expected["alert"]),
            "runs of heartbeats": (runs["heartbeat"], expected["heartbeat"]),
            "runs of jobs": (runs["job"], expected["job"]),
            "cards": (
                len(self.world.rows("SELECT 1 FROM cards", file="kanban.db")),
                expected["card"] + expected["agent"] + expected["repo"],
            ),
            "pull requests": (len(self.repository.pulls()) if self.repository else 0, expected["repo"]),
        }
        broken += [f"{count} {name}, not {wanted}" for name, (count, wanted) in made.items() if count != wanted]


def _platform_of(room):
    return room.world.platform.name


def _label_of(room):
    return f"{_platform_of(room)}:{room.chat}"
