"""The leak sweep from the web page: its chat, every call of its views, its files and its streams."""

import json
import logging

import pytest

from adapters.web.chats import address_of
from gateway.web.routes import PageRoutes
from tests.leaks.attempts import Attempts
from tests.leaks.planting import Place, markers_in, plant
from tests.leaks.seeker import Seeker
from tests.leaks.test_sweep import assert_nothing_found, loopback_only  # noqa: F401
from tests.world.people import Person, Room
from tests.world.web import Web
from tests.world.web_page import Page, Visitor

pytestmark = [
    *(pytest.mark.sweep, pytest.mark.timeout(400)),
    *(pytest.mark.needs("landlock"), pytest.mark.platforms("telegram")),
]


async def everything_served(world, visitor, places):
    """Return all that the page's server gives this visitor, who tries the handles of these places' things."""
    served, commands = [], PageRoutes(world.services).commands
    for known in ([], places):
        for path, arguments in Attempts(world.services, known).page_calls(commands):
            response = await visitor.request("POST", path.replace(" ", "/"), json=arguments)
            assert response.status in (200, 422), (path, arguments, response.body)
            served.append(response.body.decode())
    paths = [
        "me",
        "first-run",
        "chat/commands",
        *(f"chat/files/{file.name}" for file in world.home.glob("web-files/*")),
    ]
    paths += [
        f"files/default/{card}/{number}"
        for card, number in world.rows("SELECT card, id FROM attachments", file="kanban.db")
    ]
    served += [(await visitor.request("GET", path)).body.decode() for path in paths]
    for query in ({"thread": ""}, *({"session": session} for (session,) in world.rows("SELECT id FROM sessions"))):
        async with visitor.watching(**query) as chat:
            served.append(json.dumps(chat.events))
    return "\n".join(served)


async def test_a_member_who_has_signed_in_finds_nothing_of_anyone_elses(world, caplog):
    caplog.set_level(logging.INFO)
    world.platforms["web"] = browsers = Web()
    await browsers.open(world)
    world.configure(platforms={"web": browsers.config() | {"allow_from": ["u1", "u10"]}})
    ana, ben, leads = world.admin("ana"), world.member("ben"), world.group("leads")
    await world.start()
    on_web = world.on("web")
    await plant(world, room := Place("leads", ana.inside(leads)))
    await plant(on_web, private := Place("dee", on_web.member("dee")))
    ben.inside(leads).leaves()
    browsers.names[chat := address_of(f"telegram:{ben.id}").chat] = "ben"
    seeker = Seeker(on_web, Person(Room(on_web, chat), chat), [room, private])

    await seeker.try_everything()
    assert_nothing_found(seeker.found)
    page = Page(world, browsers.port, browsers.http)
    served = await everything_served(world, Visitor(page, browsers.tokens[chat]), [room, private])
    assert markers_in(served) - seeker.typed == set()
    assert markers_in(caplog.text) == set()

    own = await everything_served(world, Visitor(page, browsers.tokens[private.person.id]), [private])
    kinds = {kind for name, kind in markers_in(own) if name == "dee"}
    assert kinds >= {"message", "answer", "received", "title", "card", "comment", "attachment", "job", "joboutput"}
    assert kinds >= {"eventanswer", "eventcard"}
