"""The leak sweep: what is stored in one place cannot be found from another, by any command or tool."""

import logging
import socket
from dataclasses import replace

import httpx
import pytest

from core.platforms.audience import TEAM, Audience
from tests.leaks.planting import Place, markers_in, plant
from tests.leaks.seeker import EventSeeker, HeartbeatSeeker, Seeker
from tests.world.rig import until
from tests.world.web import reserve_port

pytestmark = [pytest.mark.sweep, pytest.mark.timeout(400), pytest.mark.needs("landlock")]

# What an admin's commands show in private, whoever it belongs to.
MANAGED_BY_ADMINS = {
    *("card", "opencard", "body", "comment", "result", "pullrequest", "attachment", "attachmentname", "cardfile"),
    *("eventcard", "job", "approval"),
}


@pytest.fixture(autouse=True)
def loopback_only(world, monkeypatch):
    """A tool may take a made-up argument for a host's name, so no name is resolved."""
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *rest, **options):
        if host not in ("127.0.0.1", b"127.0.0.1", None):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    world.set_env(DUCKDUCKGO_URL=f"{world.url}/no-search")
    world.configure(roles={"member": {"toolsets": ["all"]}}, streaming={"enabled": False})
    world.configure(message_limits={"per_minute": 1000}, compression={"enabled": False})
    world.configure(display={"tool_progress": "off"})


async def plant_everywhere(world):
    """Return the places by name. Ana is an admin and Ben a member, and each is in one room."""
    leads, general = world.group("leads"), world.group("general")
    ana, ben = world.admin("ana"), world.member("ben")
    people = {"ana": ana, "ben": ben, "leads": ana.inside(leads), "general": ben.inside(general)}
    await world.start()
    if hasattr(world.platform, "add_private_thread"):
        members = ana, world.member("cy"), leads.stranger("monitor", bot=True)
        thread = world.platform.add_private_thread(leads.chat, *(member.id for member in members))
        people["thread"] = ana.inside(replace(leads, thread=thread))
    places = {name: Place(name, person) for name, person in people.items()}
    for place in places.values():
        await plant(world, place)
    return places


def seeker_at(person, places, *reachable):
    """Return a seeker for the things of every place but the `reachable` ones."""
    return Seeker(person.room.world, person, [place for name, place in places.items() if name not in reachable])


def assert_nothing_found(found):
    assert not found, "\n".join(f"{place}'s {kind}, in {where!r}" for (place, kind), where in found.items())


async def served_without_sign_in(port):
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        return "".join([(await client.get(path)).text for path in ("/healthz", "/metrics")])


@pytest.fixture
def monitoring_port(world):
    with reserve_port() as reserved:
        world.configure(monitoring={"port": (port := reserved.getsockname()[1])})
        yield port


async def test_nothing_is_found_from_another_place(world, caplog, monitoring_port):
    caplog.set_level(logging.INFO)
    if world.platform.name == "matrix":  # at one message in five seconds, this would take ten minutes
        for account in (world.platform.bot, world.admin("ana"), world.member("ben")):
            world.platform.synapse.exempt_from_rate_limits(account.id)
        world.configure_platform(messages_per_second=100, message_burst=100)
    places = await plant_everywhere(world)
    ana, ben, leads, general = (places[name].person for name in ("ana", "ben", "leads", "general"))

    # In private, people also reach the rooms that they are in, so this comes before they visit each other's.
    ana.inside(general.room).leaves()
    ben.inside(leads.room).leaves()
    admin, member = seeker_at(ana, places, "ana", "leads", "thread"), seeker_at(ben, places, "ben", "general")
    await admin.call_tools([])
    await admin.call_tools(admin.places)
    await member.try_everything()
    admin.found.pop(("ben", "approval"))  # an admin is shown the command that a member asks them to approve
    assert_nothing_found(admin.found | member.found)

    world.platform.outsiders.clear()
    visitors = [seeker_at(ben.inside(leads.room), places, "leads")]
    if thread := places.get("thread"):
        visitors.append(Seeker(world, thread.person.room.member("cy"), [places["leads"]]))
    visitors.append(seeker_at(ana.inside(general.room), places, "general"))  # last, as she answers the approvals
    for visitor in visitors:
        await visitor.try_everything()
    for seeker in (member, *visitors):
        seeker.search_posts()
        assert_nothing_found(seeker.found)

    # Last, because an admin's commands in private change other people's cards and jobs.
    await admin.search_replies([])
    await admin.search_replies(admin.places)
    assert_nothing_found({key: where for key, where in admin.found.items() if key[1] not in MANAGED_BY_ADMINS})
    await world.settled()
    # Those commands have started other people's jobs and cards too, so the request is found by its text.
    await ana.says("Anything new?")
    [request, *_] = await until(lambda: [each for each in world.model.requests if "Anything new?" in each.last])
    assert {name for name, _ in markers_in(request.system)} <= {"ana", "leads", "thread"}

    logged_or_served = (caplog.text + await served_without_sign_in(monitoring_port)).splitlines()
    assert not (leaks := list(filter(markers_in, logged_or_served))), "\n".join(leaks)


@pytest.mark.platforms("telegram")
async def test_nothing_is_found_by_work_that_no_message_starts(world):
    ana = world.admin("ana")
    places = [Place("ana", ana), Place("leads", ana.inside(world.group("leads")))]
    for place in places:
        await plant(world, place)
    with_agent = Seeker(world, ana.inside(world.group()), places)
    await with_agent.send_coding_agent()
    assert_nothing_found(with_agent.found)
    for seeker_class in (EventSeeker, HeartbeatSeeker):
        seeker = seeker_class(world, ana.inside(world.group()), places)
        await seeker.call_tools([])
        await seeker.call_tools(places)
        assert_nothing_found(seeker.found)


@pytest.mark.platforms("telegram")
async def test_the_sweep_finds_every_kind_of_thing_in_its_own_place(world):
    place = Place("ana", world.admin("ana"))
    await plant(world, place)
    await world.admin("ana").asks("/new --yes")  # so that the planting is in neither the prompt nor the chat
    world.platform.messages.clear()
    seeker = Seeker(world, place.person, [place])
    await seeker.try_everything()
    only_in_that_session = {"todo", "receivedname", "heartbeat"}
    only_for_their_maker = {"agentstate", "event", "eventanswer", "eventfact", "eventfile", "eventlog"}
    assert {kind for _, kind in seeker.found} == place.kinds - only_in_that_session - only_for_their_maker


@pytest.mark.platforms("telegram")
async def test_the_sweep_fails_when_the_rule_is_switched_off(world, monkeypatch):
    leads = Place("leads", world.group("leads").admin("ana"))
    await plant(world, leads)
    monkeypatch.setattr(Audience, "readable", property(lambda audience: (audience, TEAM, leads.audience)))
    seeker = Seeker(world, world.group("general").admin("ana"), [leads])
    await seeker.try_everything()
    kinds = {kind for _, kind in seeker.found}
    assert kinds >= {"message", "note", "fact", "skill", "received", "card", "job", "eventcard"}
    for seeker_class, expected in ((EventSeeker, {"event", "eventfact"}), (HeartbeatSeeker, {"message"})):
        seeker = seeker_class(world, world.group().admin("ana"), [leads])
        await seeker.call_tools([])
        assert {kind for _, kind in seeker.found} >= expected
