"""Matrix through the whole gateway: from setup and Hermes's settings to jobs, webhooks and backups."""

import zipfile

import pytest

from tests.world.hermes import Hermes
from tests.world.model import say
from tests.world.people import Person, Room
from tests.world.platform import Fault
from tests.world.rig import until
from tests.world.shortcuts import result_of
from tests.world.synapse import PASSWORD
from tests.world.webhooks import WebhookSender

pytestmark = [pytest.mark.servers, pytest.mark.platforms("matrix")]


def invite_bot(world, user, **options):
    room = world.platform.create_room(user, encrypted=True, invite=[world.platform.bot.id], **options)
    return Person(Room(world, room), user)


def bots_membership(world, person):
    path = f"rooms/{person.room.chat}/state/m.room.member/{world.platform.bot.id}"
    return world.platform.synapse.set_up(person.id, "GET", path)["membership"]


async def test_a_mention_in_an_encrypted_room_is_answered_in_a_thread_that_needs_no_more_mentions(world):
    world.configure_platform(auto_thread=True, reactions=False)
    world.model.will(say("**Rye**, @room."), say("Spelt."))
    await world.start()
    ana = invite_bot(world, world.user("ana", "admin"))
    thread = Room(world, ana.room.chat, await ana.says("@talaria which flour?"))
    assert (await ana.inside(thread).sees("Rye, @room.")).pings == []
    assert (await ana.inside(thread).asks("And else?")).text == "Spelt."
    assert "which flour?" in world.model.requests[-1].text


async def test_a_strangers_invitation_is_accepted_only_for_pairing(world):
    await world.start()
    user = world.user("cy", "stranger")
    cy = invite_bot(world, user, is_direct=True)
    await until(lambda: bots_membership(world, cy) == "leave")
    world.configure_platform(unauthorized_dm_behavior="pair")
    in_group, in_private = invite_bot(world, user), invite_bot(world, user, is_direct=True)
    assert "pairing code" in (await in_private.asks("hello")).text
    await until(lambda: bots_membership(world, in_group) == "leave")


@pytest.mark.process
async def test_a_send_that_was_never_confirmed_is_not_repeated_or_marked_after_a_kill(world):
    world.configure(streaming={"enabled": False})
    world.platform.fail_for(60, Fault.LOST_RESPONSE, ["send"])
    ana = world.admin()
    await ana.asks("hello")
    await world.crash(between_sends=False)
    world.platform.recover()
    await world.start()
    await world.settled()
    assert ana.room.texts == ["OK."]


async def test_send_jobs_and_webhooks_take_ids_with_colons(world):
    room = world.platform.create_room(
        world.user("ana", "admin"), encrypted=True, preset="public_chat", room_version="10"
    )
    world.platform.add_member(room, world.platform.bot.id)
    ops = Room(world, room)
    thread = ops.new_thread()
    assert room.count(":") == 2
    world.set_env(MATRIX_HOME_ROOM=room)
    assert (await world.cli("send", "--to", f"matrix:{room}:{thread.thread}", "From a script")).code == 0
    assert thread.texts == ["From a script"]
    assert "not a room's id" in (await world.cli("send", "--to", "matrix:#ops:example.org", "hi")).err
    world.model.will(say("From a job"))
    await world.cli("cron", "create", "every 9h", "Go", "--name", "job", "--deliver", "matrix")
    await world.cli("cron", "run", "job")
    sender = WebhookSender(world, ci={"deliver": f"matrix:{room}", "deliver_only": True, "prompt": "From a webhook"})
    await sender.send("ci", {})
    ana = ops.admin("ana")
    await ana.sees("From a job")
    await ana.sees("From a webhook")
    await ana.asks("/room set prompt Speak of rye.")
    await ana.asks("@talaria hello")
    assert "Speak of rye." in world.model.requests[-1].text
    ben = world.user("ben", "member")
    assert f"matrix:{ben}" in (await world.admin("ana").asks(f"/people set {ben} role blocked")).text


@pytest.mark.needs("landlock")
async def test_the_keys_are_in_a_backup_and_out_of_the_agents_reach(world, tmp_path):
    ana = world.admin()
    await ana.asks("hello")
    [account] = world.home.glob("platforms/matrix/devices/*/account.json")
    secret = account.read_text()[20:60]
    assert secret not in await result_of(ana, "terminal", command=f"cat {account}")
    assert secret not in await result_of(ana, "read_file", path=str(account))
    await world.cli("backup", "--output", str(tmp_path / "home.zip"))
    await world.cli("profile", "export", "default", "--output", str(tmp_path / "profile.zip"))
    with zipfile.ZipFile(tmp_path / "home.zip") as home, zipfile.ZipFile(tmp_path / "profile.zip") as profile:
        assert str(account.relative_to(world.home)) in set(home.namelist()) - set(profile.namelist())
    assert (await world.cli("profile", "create", "twin", "--clone-all")).code == 0
    assert not (world.home / "profiles/twin/platforms").exists()


async def test_a_hermes_home_carries_on(world):
    hermes, ana = Hermes(world.folder), world.admin("ana")
    ops, other = world.group("ops"), world.group("other")
    world.configure(matrix={"allowed_rooms": [ops.chat], "free_response_rooms": ops.chat, "session_scope": "room"})
    (world.home / "config.yaml").replace(hermes.home / "config.yaml")
    (world.home / ".env").unlink()
    (hermes.home / ".env").write_text(
        f"MATRIX_HOMESERVER={world.url}/matrix\nMATRIX_USER_ID={world.platform.bot.id}\nMATRIX_PASSWORD={PASSWORD}\n"
        "MATRIX_ENCRYPTION=true\nMATRIX_REACTIONS=false\nMATRIX_TOOLS_ALLOW_INVITES=true\n"
    )
    with hermes.jobs() as jobs:
        jobs.clear()
    key = f"agent:main:matrix:dm:{ana.room.chat}"
    hermes.session("old", key, platform="matrix", chat_id=ana.room.chat, user_id=ana.id, chat_type="dm")
    hermes.says("old", "My flour is rye.")
    hermes.says("old", "Noted.", "assistant")
    assert (await world.cli("migrate", "hermes")).code == 0
    world.configure(kanban={"dispatch_in_gateway": False})
    checked = (await world.cli("config", "check")).out
    assert [line for line in checked.splitlines() if "matrix" in line.lower()] == [
        f"{key} is a Hermes feature that Talaria lacks."
        for key in ("matrix.session_scope", "MATRIX_TOOLS_ALLOW_INVITES")
    ]
    await ana.asks("Which flour?")
    assert "My flour is rye." in world.model.requests[-1].text
    await ana.inside(other).says("@talaria not here")
    await ana.inside(ops).asks("no mention")
    assert other.texts == []
    assert "verified the bot's device" in (await world.cli("doctor")).out
