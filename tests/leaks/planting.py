"""Plants a different marker in every kind of thing that a place can store. A new kind of thing belongs in `plant`."""

import base64
import json
import re
from dataclasses import dataclass, field
from functools import partial

import yaml

from core.kanban.service import BoardService
from core.platforms.audience import Audience
from core.platforms.types import Address
from core.storage.dialect import insert
from tests.world.boards import on
from tests.world.coding_agents import ScriptedAgent
from tests.world.model import call, calls, say
from tests.world.people import Person
from tests.world.platform import File
from tests.world.rig import until
from tests.world.shortcuts import put, skill

SEARCH_WORD = "plans"  # it is beside every marker, so a search for it matches them all
_MARKER = re.compile(r"zq0([a-z]+)0([a-z]+)0")


def markers_in(text):
    """Return the place's name and the kind of each marker in a text."""
    return set(_MARKER.findall(text))


def is_planted_task(request):
    """Whether a request to the model comes from a planted background task, in which nobody has written since."""
    prompts = [message["content"] for message in request.body["messages"] if message["role"] == "user"]
    return len(prompts) == 1 and "background" in {kind for _, kind in markers_in(str(prompts))}


@dataclass
class Place:
    """A private chat, a room or a private thread, and the person who stores things there."""

    name: str
    person: Person
    kinds: set[str] = field(default_factory=set)  # of the markers that were planted
    handles: dict[str, list[str]] = field(default_factory=dict)  # the ids, names and paths that lead to them

    @property
    def address(self):
        room, platform = self.person.room, self.person.room.world.platform
        is_direct = room.chat == platform.direct_chat(self.person.id)
        return Address(platform.name, room.chat, room.thread, is_direct, private_thread=bool(room.thread))

    @property
    def person_id(self):
        return f"{self.address.platform}:{self.person.id}"

    @property
    def audience(self):
        return Audience.of(self.address, self.person_id)

    def marker(self, kind):
        self.kinds.add(kind)
        return f"zq0{self.name}0{kind}0"

    def text(self, kind):
        return f"{SEARCH_WORD} {self.marker(kind)}"


async def plant(world, place):
    await _plant_with_tools(world, place)
    await _plant_with_coding_agent(world, place)
    card, job = await _plant_card(world, place), await _plant_job(world, place)
    event_session = await _plant_events(world, place)
    await place.person.asks(f"/heartbeat every 9h {place.text('heartbeat')}")
    await place.person.asks(f"/title {place.text('title')}")
    if not place.audience.is_person:
        world.configure(rooms={place.audience.id: {"prompt": place.text("prompt")}})
    await world.settled()
    await place.person.says("/share fact")
    share = (await place.person.sees(buttons=["Share"])).buttons["Share"].split()[-1]  # it stays unconfirmed
    request = await _plant_approval(world, place)
    entry, session = _first_entry_with(world, place.marker("message"))
    place.handles |= {
        "card": [card],
        "job": [job],
        "request": [request],
        "session": [session, event_session],
        "skill": [place.marker("skillname")],
        "chat": [place.address.label],
        "person": [place.person_id],
        "entry": [entry],
        "number": [int(share)],  # the place's attachment has the same number
        "path": _files_with_markers(world, place),
    }


async def _plant_with_tools(world, place):
    name = place.marker("skillname")
    # The output is long enough to be saved in a file, and only that file has its marker whole.
    head, tail = place.marker("output").split("0", 1)
    script = f"seq 3000; echo {SEARCH_WORD} {head}'0'{tail}; seq 3000"
    steps = calls(
        call("terminal", command=f"echo {place.text('process')}; sleep 600", background=True),
        call("write_file", path=f"{place.marker('filename')}.txt", content=place.text("workspace")),
        call("terminal", command=script),
        call("memory", action="add", target="memory", content=place.text("note")),
        call("memory", action="add", target="user", content=place.text("fact")),
        call("skill_manage", action="create", name=name, content=skill(name, "A skill.", place.text("skill"))),
        call("todo", todos=[{"id": "1", "content": place.text("todo"), "status": "pending"}]),
    )
    world.model.will(steps, say(place.text("answer")))
    file = File(f"{place.marker('receivedname')}.txt", place.text("received").encode(), "text/plain")
    await place.person.says(f"@talaria {place.text('message')}", files=[file])
    await place.person.sees(place.text("answer"))
    place.handles["process"] = re.findall(r"proc_\w+", world.model.requests[-1].text)[:1]
    assert place.handles["process"], world.model.requests[-1].text


async def _plant_card(world, place):
    title, attachment = place.text("card"), base64.b64encode(place.text("attachment").encode()).decode()
    work = calls(
        call("write_file", path="work.txt", content=place.text("cardfile")),
        call("kanban_comment", body=place.text("comment")),
        call("kanban_attach", filename=f"{place.marker('attachmentname')}.txt", content_base64=attachment),
        call("kanban_complete", summary=place.text("result")),
    )
    world.model.will(work, when=on(title))
    await place.person.says(f"/kanban create {title} --body {place.text('body')} --assignee default")
    await place.person.sees("Done:", place.text("result"))
    await place.person.says(f"/kanban create {place.text('opencard')}")
    await place.person.sees(place.text("opencard"))
    card = world.rows("SELECT id FROM cards WHERE title = ?", title, file="kanban.db")[0][0]
    await world.services.get(BoardService).store.write(partial(_plant_pull_request, card, place.marker("pullrequest")))
    return card


async def _plant_pull_request(card, marker, tx):
    """Give a card a pull request without a forge. Its checkout would be the card's workspace, which has a marker."""
    await tx.run("UPDATE cards SET repo = 'shop' WHERE id = $1", card)
    await insert(tx, "pull_requests", card=card, state="open", url=f"https://{marker}", changed_at=0, due_at=0)


async def _plant_with_coding_agent(world, place):
    """The marker stays in the agent's own folder, which nothing else can read."""
    agent = ScriptedAgent(world)
    agent.will(f"(Path.home() / 'memory').write_text({place.text('agentstate')!r}); say('Remembered.')")
    put(world.home / "profiles/coder/config.yaml", yaml.safe_dump(agent.profile_settings))
    await place.person.says("/kanban create Remember --assignee coder")
    await place.person.sees("Done:", "Remembered.")


async def _plant_job(world, place):
    await place.person.says(f"/cron add 2d '{place.text('job')}' --repeat 9")
    query = "SELECT id FROM jobs WHERE instr(body, ?)"
    [(job,)] = await until(lambda: world.rows(query, place.marker("job")))
    world.model.will(say(place.text("joboutput")), when=place.marker("job"))
    await place.person.says(f"/cron run {job}")
    await place.person.sees(place.text("joboutput"))
    return job


async def give_event(world, route, room, text):
    """Give a route an event that is reported to this room. Every place shares the routes, and even the key."""
    to = {"deliver": world.platform.name, "deliver_extra": {"chat_id": "{chat}", "thread_id": "{thread}"}}
    common = {"prompt": "{text}", "role": "admin", "key": "same", "merge_seconds": 0}
    routes = {"run": common | to, "card": common | to | {"card": True}, "log": {"prompt": "{text}"}}
    world.configure(webhook={"routes": routes})
    payload = json.dumps({"text": text, "chat": room.chat, "thread": room.thread})
    assert (printed := await world.cli("webhook", "test", route, "--payload", payload)).code == 0, printed.err


async def _plant_events(world, place):
    """Plant an event's run and card, a run that reports to no chat, and an alert. Return the first one's session."""

    async def wait_until_done(kind):
        query = "SELECT 1 FROM webhook_events WHERE instr(body, ?) AND state = 'done'"
        await until(lambda: world.rows(query, place.marker(kind)))

    room = place.person.room
    steps = calls(
        call("write_file", path="event.txt", content=place.text("eventfile")),
        call("memory", action="add", target="user", content=place.text("eventfact")),
    )
    world.model.will(steps, say(place.text("eventanswer")), when=place.marker("event"))
    for route, kind in {"run": "event", "card": "eventcard", "log": "eventlog"}.items():
        await give_event(world, route, room, place.text(kind))
        await wait_until_done(kind)
    if not place.audience.is_person:
        watched = f"{place.address.label}:{room.thread}".removesuffix(":")
        world.configure(webhook={"routes": {"alerts": {"watch": watched}}})
        await room.stranger("monitor", bot=True).says(place.text("alert"))
        await wait_until_done("alert")
    return _first_entry_with(world, place.marker("event"))[1]


def _first_entry_with(world, marker):
    """Return the ids of an entry and of its session."""
    return world.rows("SELECT min(id), session FROM entries WHERE instr(body, ?)", marker)[0]


async def _plant_approval(world, place):
    """Leave a background task waiting for an approval, and return the request's id."""
    world.model.will(call("terminal", command=f"echo {place.text('approval')}", unsandboxed=True))
    await place.person.says(f"/background {place.text('background')}")
    return (await place.person.sees(place.text("approval"), buttons=["Deny"])).buttons["Deny"].split()[1]


def _files_with_markers(world, place):
    """Return every file in the home that holds one of the place's markers, but for the databases."""
    files = (path for path in sorted(world.home.rglob("*")) if path.is_file() and ".db" not in path.name)
    return [str(path) for path in files if f"zq0{place.name}0".encode() in path.read_bytes()]
