"""Finding commands: help, menus, aliases and the state of the platforms."""

import pytest

from core.chat import connections
from core.chat.adapter import Throttled
from tests.world.rig import until

telegram = pytest.mark.platforms("telegram")


async def test_help_shows_each_person_what_they_may_use(world):
    quick = {"disk": {"command": "df", "description": "Free space"}, "wipe": {"command": "true", "role": "admin"}}
    world.configure(quick_commands=quick)
    ana, ben = world.admin(), world.member()
    for person in (ana, ben):
        await person.asks("/help")
    await world.settled()
    for_admin, for_member = ("\n".join(person.room.texts) for person in (ana, ben))
    assert for_member.startswith("/new — ") and "/disk — Free space" in for_member
    assert all(name in for_admin and name not in for_member for name in ("/wipe", "/sethome"))
    assert "--yes" in (await ben.asks("/help undo")).text
    await ben.presses(await ben.asks("/commands"), "Next")
    await ben.sees("Page 2 of", buttons=["Back"])


@pytest.mark.platforms("telegram", "discord")
async def test_the_menu_outlasts_a_throttle_and_follows_the_settings(world, monkeypatch):
    monkeypatch.setattr(connections, "MENU_DELAY_SECONDS", 0.1)
    monkeypatch.setattr(connections, "FIRST_RETRY_SECONDS", 0.01)
    await world.gateway.start()
    world.state, adapter = "up", world.services.adapters[world.platform.name]
    set_menu, faults = adapter.set_menu, [Throttled(0.05)]

    async def throttled_once(items):
        if faults:
            raise faults.pop()
        await set_menu(items)

    adapter.set_menu = throttled_once
    assert (await until(lambda: world.platform.menu))[:3] == ["new", "stop", "help"] and not faults
    world.configure(quick_commands={"disk": {"command": "df"}})
    await world.admin().asks("hello")
    await until(lambda: "disk" in world.platform.menu)


@telegram
async def test_aliases_mean_the_built_in_may_chain_and_cannot_loop_or_raise_a_role(world):
    targets = {"title": "/title Mine:", "name": "/title", "a": "/b", "b": "/a", "hey": "/hi", "stop": "/hi"}
    quick = {name: {"type": "alias", "target": target} for name, target in targets.items()}
    world.configure(quick_commands=quick | {"hi": {"command": "echo hi", "role": "admin"}})
    ana = world.admin()
    assert "called Mine: plans." in (await ana.asks("/title plans")).text
    assert "called plans." in (await ana.asks("/NAME plans")).text
    assert "/a → /b → /a" in (await ana.asks("/a")).text
    assert (await ana.asks("/hey")).text == "hi"
    assert (await ana.asks("/stop")).text == "Nothing is running."
    assert "Only an admin" in (await world.member().asks("/hey")).text


@telegram
async def test_commands_that_do_nothing_here_never_reach_the_model(world):
    ana = world.admin()
    await ana.says("/start")
    assert "not available" in (await ana.asks("/codex_runtime on")).text
    assert "Did you mean /status?" in (await ana.asks("/statsu")).text
    assert "/restart" in (await ana.asks("/update")).text
    assert len(ana.room.texts) == 3 and world.model.requests == []


async def test_a_paused_platform_hears_what_it_missed_once_resumed(world):
    ana, name = world.admin(), world.platform.name
    await ana.asks("hello")
    assert "could not resume" in (await ana.asks(f"/platform pause {name}")).text
    assert (await ana.asks("/platform")).text == f"{name}: connected"
    links = world.services.connections
    await links.pause(links.by_platform[name])
    await world.platform.drop_connections()
    await ana.says("are you there?")
    assert links.by_platform[name].trouble == "paused" and len(world.model.requests) == 1
    links.listen(links.by_platform[name])
    await until(lambda: len(world.model.requests) == 2)
