"""Finding commands: help, menus, aliases and the state of the platforms."""

import asyncio

import pytest

from core.chat import connections
from core.chat.connections import Connections
from core.chat.inbox import Inbox
from core.platforms.adapter import RateLimited
from core.platforms.incoming import IncomingMessage
from core.platforms.types import Address, Author
from tests.world.rig import until
from tests.world.shortcuts import put, skill
from tests.world.world import World

telegram = pytest.mark.platforms("telegram")


async def test_help_shows_each_person_what_they_may_use(world):
    quick = {"disk": {"command": "df", "description": "Free space"}, "wipe": {"command": "true", "role": "admin"}}
    world.configure(quick_commands=quick)
    put(world.home / "skills/fill-forms/SKILL.md", skill("fill-forms", "Fills in forms."))
    ana, ben = world.admin(), world.member()
    for person in (ana, ben):
        await person.asks("/help")
    await world.settled()
    for_admin, for_member = ("\n".join(person.room.texts) for person in (ana, ben))
    assert for_member.startswith("/new — ") and "/disk — Free space" in for_member
    assert all(name in for_admin and name not in for_member for name in ("/wipe", "/sethome", "/restart —"))
    assert "--yes" in (await ben.asks("/help undo")).text
    assert "Skills: /fill_forms" in for_member and "Fills in forms." in (await ben.asks("/help fill_forms")).text
    assert (await ben.asks("/help disk")).text == "/disk — Free space"
    await ben.presses(await ben.asks("/commands"), "Next")
    await ben.sees("Page 2 of", buttons=["Back"])


@pytest.mark.platforms("telegram", "discord")
async def test_the_menu_is_retried_after_a_rate_limit_and_follows_the_settings(world, monkeypatch):
    monkeypatch.setattr(connections, "MENU_DELAY_SECONDS", 0.1)
    monkeypatch.setattr(connections, "FIRST_RETRY_SECONDS", 0.01)
    await world.gateway.start()
    world.state, adapter = "up", world.services.adapters[world.platform.name]
    set_menu, faults = adapter.set_menu, [RateLimited(0.05)]

    async def rate_limited_once(items):
        if faults:
            raise faults.pop()
        await set_menu(items)

    adapter.set_menu = rate_limited_once
    assert (await until(lambda: world.platform.menu))[:3] == ["new", "stop", "help"] and not faults
    world.configure(quick_commands={"disk": {"command": "df"}})
    await world.admin().asks("hello")
    await until(lambda: "disk" in world.platform.menu)


@telegram
async def test_aliases_target_built_in_commands_may_chain_and_cannot_loop_or_raise_a_role(world):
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


@telegram
async def test_a_skill_is_a_command_that_the_settings_can_deny_to_members(world):
    (folder := world.home / "skills/haiku-writer").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: haiku-writer\ndescription: Writes haiku\n---\nCount the syllables.")
    world.configure_platform(user_allowed_commands=["status", "writing_plans"])
    await world.admin().asks("/haiku_writer about rain")
    assert "Count the syllables." in world.model.requests[0].last and "about rain" in world.model.requests[0].last
    assert "Only an admin" in (await world.member().asks("/haiku_writer about rain")).text
    assert "/writing_plans" in (listing := (await world.member().asks("/commands")).text) and "haiku" not in listing


@pytest.mark.platforms("telegram", "slack")
async def test_a_paused_platform_receives_what_it_missed_once_resumed(world):
    async def from_the_terminal(line):
        to, sender = Address("console", "main", direct=True), Author("operator", "user")
        await world.services.get(Inbox).accept(IncomingMessage(line, to, sender, line))

    ana, name = world.admin(), world.platform.name
    await ana.asks("hello")
    assert "could not resume" in (await ana.asks(f"/platform pause {name}")).text
    assert (await ana.asks("/platform")).text == f"{name}: connected"
    await from_the_terminal(f"/platform pause {name}")
    await until(lambda: world.services.get(Connections).by_platform[name].problem == "paused")
    await world.platform.drop_connections()
    await ana.says("are you there?")
    assert len(world.model.requests) == 1
    await from_the_terminal(f"/platform resume {name}")
    await until(lambda: len(world.model.requests) == 2)


@telegram
async def test_reconnecting_backs_off_obeys_a_rate_limit_and_never_gives_up(world, monkeypatch):
    waits, sleep = [], asyncio.sleep

    async def record_sleep(seconds):
        is_retry = asyncio.current_task().get_name().endswith("_listen_with_retry")
        if is_retry:
            waits.append(seconds)
        await sleep(0 if is_retry else seconds)

    monkeypatch.setattr(asyncio, "sleep", record_sleep)
    world.platform.api.rival = True
    await world.gateway.start()
    world.state = "up"
    await until(lambda: len(waits) > 20)
    assert waits[0] < 1 and waits[:8] == sorted(waits[:8]) and all(60 < each <= 120 for each in waits[8:])

    adapter = world.services.adapters["telegram"]

    async def rate_limited_once(host):
        del adapter.listen
        world.platform.api.rival = False
        raise RateLimited(900)

    adapter.listen = rate_limited_once
    assert (await world.admin().asks("hello")).text == "OK."
    assert (waits[-1], world.platform.api.max_polls_open) == (900, 1)


async def test_one_platform_is_paused_from_another_while_a_third_is_failing(tmp_path, monkeypatch):
    monkeypatch.setattr("adapters.discord.client.IDENTIFY_INTERVAL_SECONDS", 0)
    async with World(tmp_path, "telegram", "discord", "slack") as world:
        world.set_env(SLACK_BOT_TOKEN="xoxb-not-the-right-one")
        await world.gateway.start()
        world.state = "up"
        await until(world.platforms["discord"].connected.is_set)
        await until(lambda: world.services.get(Connections).by_platform["slack"].problem != "connecting")
        ana, ben = world.admin(), world.on("discord").member()
        assert (await ben.asks("hello")).text == "OK."

        assert (await ana.asks("/platform pause discord")).text == "Paused discord."
        await ben.says("are you there?")
        states = (await ana.asks("/platform")).text
        assert all(each in states for each in ("telegram: connected", "discord: paused", "SLACK_BOT_TOKEN"))
        assert len(world.model.requests) == 1
        await ana.asks("/platform resume discord")
        await until(lambda: ben.room.texts == ["OK.", "OK."])
