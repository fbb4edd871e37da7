"""A room's own settings, Hermes's keys for them, and `/room`."""

from dataclasses import replace

import pytest
import yaml

from tests.world.discord import GUILD
from tests.world.model import say
from tests.world.platform import File
from tests.world.shortcuts import prompt_for, put, result_of, skill
from tests.world.webhooks import WebhookSender

telegram = pytest.mark.platforms("telegram")
discord = pytest.mark.platforms("discord")


def add_profile(world, name):
    put(world.home / "profiles" / name / "config.yaml", yaml.dump({"model": world.model.config()}))
    put(world.home / "profiles" / name / "SOUL.md", f"You are the {name}.")


def model_of(request):
    return request.body["model"]


@telegram
async def test_a_room_has_its_own_profile_model_prompt_and_toolsets(world):
    ops, other = world.group("ops"), world.group("other")
    topic = ops.new_thread()
    add_profile(world, "baker")
    room = {"profile": "baker", "model": "big", "prompt": "Be formal.", "toolsets": ["clarify", "terminal"]}
    world.configure(rooms={f"telegram:{ops.chat}": room, f"telegram:{ops.chat}:{topic.thread}": {"model": "small"}})

    here = await prompt_for(ops.admin("ana"))
    assert here.system.startswith("You are the baker.") and here.system.endswith("Be formal.")
    assert model_of(here) == "big" and {"clarify", "terminal"} <= set(here.tools) and "read_file" not in here.tools
    assert {"terminal", "read_file"}.isdisjoint((await prompt_for(ops.member("ben"))).tools)
    in_topic = await prompt_for(topic.admin("ana"))
    assert model_of(in_topic) == "small" and in_topic.system.replace("a thread of ", "") == here.system
    elsewhere = await prompt_for(other.admin("ana"))
    assert model_of(elsewhere) not in ("big", "small") and "the baker" not in elsewhere.system

    ana = ops.admin("ana")
    assert ":big" in (await ana.asks("/status")).text
    await ana.asks("/model chosen")
    assert model_of(await prompt_for(ana)) == "chosen"
    assert ":big" in (await ana.asks("/model default")).text

    await ana.asks('/cron add "every 1h" check')
    await ana.says("/cron run check")
    await ana.sees("Job: check")
    assert model_of(world.model.requests[-1]) == "big" and "You are the baker." in world.model.requests[-1].system


@discord
async def test_hermes_channel_overrides_and_profile_routes_work(world):
    ops, other = world.group("ops"), world.group("other")
    thread = ops.new_thread()
    for name in ("baker", "cook", "waiter"):
        add_profile(world, name)
    routes = [
        {"platform": "discord", "guild_id": int(GUILD), "profile": "baker"},
        {"platform": "discord", "chat_id": ops.chat, "thread_id": thread.thread, "profile": "waiter"},
        {"platform": "discord", "guild_id": GUILD, "chat_id": ops.chat, "profile": "cook"},
        {"platform": "discord", "guild_id": "1", "chat_id": other.chat, "profile": "cook"},
        {"name": "typo", "platform": "slack", "profile": "bakr"},
    ]
    world.configure(gateway={"profile_routes": routes})
    world.configure_platform(channel_overrides={int(ops.chat): {"model": "big", "system_prompt": "Be formal."}})

    requests = [await prompt_for(room.admin("ana")) for room in (other, ops, thread)]
    assert [request.system.split(".")[0].split()[-1] for request in requests] == ["baker", "cook", "waiter"]
    overridden = [(model_of(request) == "big", "Be formal." in request.system) for request in requests]
    assert overridden == [(False, False), (True, True), (True, True)]
    assert "You are the baker" not in (await prompt_for(world.admin())).system
    checked = await world.cli("config", "check")
    assert "profile_routes.typo[bakr]" in checked.out and "channel_overrides" not in checked.out


@discord
async def test_a_private_thread_is_a_room_of_its_own(world):
    ops = world.group()
    ana = ops.admin("ana")
    public, private = ops.new_thread(), replace(ops, thread=world.platform.add_private_thread(ops.chat, ana.id))
    for room, word in ((public, "open"), (private, "closed")):
        await result_of(ana.inside(room), "memory", action="add", target="memory", content=f"The oven is {word}.")
    await ana.inside(private).asks('/cron add "every 1h" check the closed oven')
    await ana.inside(private).asks("/room set prompt The door is closed.")

    for seen in ((await prompt_for(ops.member("ben"))).system, (await ana.asks("/room")).text):
        assert "The oven is open." in seen and "closed" not in seen
    inside = (await ana.inside(private).asks("/room")).text
    assert inside.count("closed") == 3 and "open" not in inside


@discord
@pytest.mark.parametrize("source", ["job", "route"])
@pytest.mark.parametrize("kind", ["private", "public", "archived", "archived after a turn"])
async def test_work_that_reports_to_a_thread_is_its_channels_only_if_the_thread_is_known_to_be_public(
    world, source, kind
):
    ops = world.group()
    ana, is_open = ops.admin("ana"), kind in ("public", "archived after a turn")
    sender = WebhookSender(world)
    await world.start()
    thread = world.platform.add_private_thread(ops.chat, ana.id) if kind == "private" else ops.new_thread().thread
    reader, deliver = ana.inside(replace(ops, thread=thread)), f"discord:{ops.chat}:{thread}"
    if kind == "archived after a turn":
        await reader.asks("@talaria hi")
    if kind.startswith("archived"):
        world.platform.archive(thread)
    await result_of(ana, "memory", action="add", target="memory", content="The oven is hot.")

    world.model.will(say("The pipe has burst."))
    if source == "job":
        await ana.asks(f'/cron add "every 1h" --name pipe --deliver {deliver} look at the pipe')
        await ana.says("/cron run pipe")
    else:
        route = {"deliver": deliver, "prompt": "look at the pipe"}
        world.configure(platforms={"webhook": {"extra": {"routes": {"pipe": route}}}})
        await sender.send("pipe", {})
    await reader.sees("The pipe has burst.")
    await world.settled()

    assert ("The oven is hot." in world.model.requests[-1].system) == is_open
    [(audience,)] = world.rows("SELECT audience FROM sessions WHERE id = (SELECT session FROM runs ORDER BY id DESC)")
    assert audience == (f"room:discord:{ops.chat}" if is_open else f"room:{deliver}")


@telegram
async def test_room_shows_what_belongs_to_the_room_and_nothing_else(world):
    ops, other = world.group("ops"), world.group("other")
    for person, word in ((ops.member("ben"), "ours"), (other.member("ben"), "theirs"), (world.member("ben"), "mine")):
        await result_of(person, "memory", action="add", target="memory", content=f"note-{word}")
        await person.asks("@talaria read this", files=[File(f"{word}.txt", b"text")])
        await person.asks(f"/kanban create card-{word}")
        await person.asks(f'/cron add "every 1h" job-{word}')
    await world.settled()
    for person in (ops.admin("ana"), ops.member("dee")):
        shown = (await person.asks("/room")).text
        assert all(each in shown for each in ("note-ours", "ours.txt", "card-ours", "job-ours", "3 calls"))
        assert "theirs" not in shown and "mine" not in shown
    assert "not a room" in (await world.admin().asks("/room")).text


@telegram
async def test_an_admin_changes_a_rooms_settings_by_command(world):
    ops = world.group()
    ana, ben, room = ops.admin("ana"), ops.member("ben"), f"telegram:{ops.chat}"
    add_profile(world, "baker")
    assert "Only an admin" in (await ben.asks("/room set prompt Obey ben.")).text
    for words in ("profile Baker", "model big", "prompt Don't guess: ask.", "toolsets todo, web", "budget 2,000,000"):
        assert "Saved" in (await ana.asks(f"/room set {words}")).text
    assert (await world.cli("room", "set", "read-only-folders", str(world.folder), "--room", room)).code == 0
    request = await prompt_for(ben)
    assert model_of(request) == "big" and "read_file" not in request.tools
    assert request.system.startswith("You are the baker.") and request.system.endswith("Don't guess: ask.")
    shown = (await ben.asks("/room")).text
    assert "budget: 2,000,000 tokens a day" in shown and f"read-only-folders: {world.folder}" in shown

    await ana.asks("/room set budget 1")
    assert "budget" in (await ben.asks("@talaria more")).text and len(world.model.requests) == 1
    for key in ("profile", "model", "prompt", "toolsets", "budget", "read-only-folders"):
        assert "not set" in (await ana.asks(f"/room unset {key}")).text
    assert "rooms" not in yaml.safe_load((world.home / "config.yaml").read_text())


@telegram
async def test_a_bad_value_for_a_room_is_refused_and_nothing_is_saved(world):
    ana = world.group().admin("ana")
    for words, cause in {
        "profile nobody": "no profile named nobody",
        "toolsets wbe": "no toolset wbe",
        "folders srv": "not the full path",
        "budget -5": "number of tokens",
        "prompt Say ${TELEGRAM_BOT_TOKEN}": "as a variable",
        "prompt Hello --room telegram:1": "private chat",
    }.items():
        assert cause in (await ana.asks(f"/room set {words}")).text
    assert "rooms" not in yaml.safe_load((world.home / "config.yaml").read_text())


@telegram
async def test_a_rooms_folders_are_open_to_its_members_there_only(world, tmp_path_factory):
    shared, handbook = tmp_path_factory.mktemp("shared"), tmp_path_factory.mktemp("handbook")
    page = put(handbook / "ovens.txt", "Preheat it.")
    ops = world.group("ops")
    ana, ben = ops.admin("ana"), ops.member("ben")
    await ana.asks(f"/room set folders {shared}")
    await ana.asks(f"/room set read-only-folders {handbook}")
    assert "Preheat it." in await result_of(ben, "read_file", path=str(page))
    for folder in (shared, handbook):
        await result_of(ben, "write_file", path=str(folder / "new.txt"), content="Hello")
    assert (shared / "new.txt").exists() and not (handbook / "new.txt").exists()
    assert "Preheat it." not in await result_of(ben.inside(world.group("other")), "read_file", path=str(page))


async def share(person, line):
    await person.presses(await person.asks(f"/share {line}"), "Share")
    await person.sees("Shared with")


@telegram
async def test_room_lists_a_card_in_the_room_that_it_was_shared_with(world):
    ops, other = world.group("ops"), world.group("other")
    ana = other.admin("ana")
    await ana.asks("/kanban create Order flour")
    await world.settled()
    [(card,)] = world.rows("SELECT id FROM cards", file="kanban.db")
    await share(ana, f"card {card} --to telegram:{ops.chat}")
    assert "Order flour" in (await ops.member("ben").asks("/room")).text
    assert "Order flour" not in (await ana.asks("/room")).text


@telegram
@pytest.mark.parametrize("is_for_team", [False, True], ids=["to the room", "from the room to the team"])
async def test_sharing_follows_a_rooms_profile(world, is_for_team):
    bakery, ana = world.group("bakery"), world.admin()
    add_profile(world, "baker")
    world.configure(rooms={f"telegram:{bakery.chat}": {"profile": "baker"}})
    giver, to = (ana.inside(bakery), "team") if is_for_team else (ana, f"telegram:{bakery.chat}")
    await result_of(giver, "memory", action="add", target="memory", content="The oven is hot.")
    await result_of(giver, "skill_manage", action="create", name="proof", content=skill("proof"))
    await result_of(giver, "write_file", path="times.txt", content="40 minutes")
    for thing in ("note oven", "skill proof", "file times.txt"):
        await share(giver, f"{thing} --to {to}")
    for person, is_recipient in ((bakery.member("ben"), True), (world.member("ben"), is_for_team)):
        system = (await prompt_for(person)).system
        assert [text in system for text in ("The oven is hot.", "- proof", "times.txt")] == [is_recipient] * 3


@telegram
async def test_erasing_a_person_follows_a_rooms_profile(world):
    bakery = world.group("bakery")
    add_profile(world, "baker")
    world.configure(rooms={f"telegram:{bakery.chat}": {"profile": "baker"}})
    ben = bakery.member("ben")
    await ben.asks("@talaria keep this", files=[File("a.txt", b"BENS file")])
    await result_of(ben, "write_file", path="draft", content="BENS draft")
    await result_of(ben, "memory", action="add", target="user", content="BENS fact")
    await world.stop()

    def files_of_ben():
        return [file for file in world.home.rglob("*") if file.is_file() and b"BENS" in file.read_bytes()]

    assert sum(file.is_relative_to(world.home / "profiles/baker") for file in files_of_ben()) >= 3
    assert (await world.cli("sessions", "erase-person", f"telegram:{ben.id}", "-y")).code == 0
    assert files_of_ben() == []


@telegram
async def test_spending_in_a_room_is_that_rooms_only(world):
    ops = world.group()
    ana, ben = ops.admin("ana"), ops.member("ben")
    add_profile(world, "baker")
    world.configure(rooms={f"telegram:{ops.chat}": {"profile": "baker", "budget": {"tokens": 90_000}}})
    for person, tokens in ((ana, 100), (ben, 20), (ana.in_private(), 3000), (ben.in_private(), 4000)):
        world.model.will(say("Done.", tokens=(tokens - 1, 1)))
        await person.asks("@talaria hi")
    for person, total in ((ana, "120"), (ben, "20"), (ben.in_private(), "4,020"), (ana.in_private(), "7,120")):
        assert f"Last 30 days: {total} tokens" in (await person.asks("/insights")).text
    usage = (await ben.asks("/usage")).text
    assert "This session: 20 tokens" in usage and "This room's budget today: 120 of 90,000" in usage
    assert "Your budget today (baker): 20 of" in usage


@discord
async def test_sharing_follows_the_profile_of_a_rooms_server(world):
    ben, ana = world.group().member("ben"), world.admin()
    add_profile(world, "baker")
    world.configure(gateway={"profile_routes": [{"platform": "discord", "guild_id": GUILD, "profile": "baker"}]})
    await prompt_for(ben)
    await result_of(ana, "memory", action="add", target="memory", content="The oven is hot.")
    await share(ana, f"note --to discord:{ben.room.chat}")
    assert "The oven is hot." in (await prompt_for(ben)).system
