"""Adding a colleague, one person's own settings, and what happens to their work when they lose access."""

import time
from datetime import datetime
from functools import partial

import pytest

from core.kanban import owners
from core.platforms.audience import Audience
from core.platforms.types import Address
from core.sessions.membership import is_in_room
from core.storage.file_locks import is_locked
from core.terminals.terminals import Terminals
from gateway.service import gateway_process
from tests.world.model import Gate, call, say
from tests.world.rig import until
from tests.world.shortcuts import prompt_for, result_of

telegram = pytest.mark.platforms("telegram")
discord = pytest.mark.platforms("discord")


async def role_of(person):
    return "admin" if "an admin" in (await person.asks("/whoami")).text else "member"


async def the_job(world):
    (job,) = (await world.cli("cron", "list", "--all", "--json")).json
    return job


def card_statuses(world):
    return [status for (status,) in world.rows("SELECT status FROM cards", file="kanban.db")]


async def test_an_admin_admits_a_stranger_with_a_button(world):
    world.configure_platform(unauthorized_dm_behavior="pair")
    ana, cy = world.admin(), world.stranger()
    await ana.asks("hello")
    await cy.says("let me in")
    await cy.sees("Your pairing code is")
    request = await ana.sees("cy", cy.id, "asks to use the bot", buttons=["Admit"])
    await ana.presses(request, "Admit")
    assert not (await ana.sees("is now a member")).buttons
    await cy.sees("Your access has been approved")
    assert await role_of(cy) == "member"


@telegram
async def test_only_the_first_id_of_an_allowlist_is_an_admin_and_is_told_so_once(world):
    ops, ana, ben = world.group(), world.admin("ana"), world.member("ben")
    cy = ops.stranger("cy")
    await ana.asks("hello")
    await ben.asks("hello")
    world.configure_platform(allow_admin_from=[], allow_from=[ana.id, ben.id], group_allow_from=[cy.id])
    people = (ana, ana.inside(ops), ben, ben.inside(ops), cy)
    assert [await role_of(each) for each in people] == ["admin", "admin", "member", "member", "member"]

    await world.restart()
    await ana.sees(f"members: ben (telegram:{ben.id}), telegram:{cy.id}.", "/people set ID role admin")
    await world.restart()
    assert "Only an admin" in (await ben.asks(f"/people set {ben.id} role admin")).text
    await ana.asks(f"/people set {ben.id} role admin")
    assert [await role_of(each) for each in (ana, ben)] == ["admin", "admin"]
    assert sum("first id" in message.text for message in world.platform.messages) == 1


@telegram
async def test_with_only_a_list_for_groups_its_first_id_is_the_admin_there(world):
    ana, ben = (ops := world.group()).member("ana"), ops.member("ben")
    world.configure_platform(allow_admin_from=[], allow_from=[], group_allow_from=[ana.id, ben.id])
    assert [await role_of(each) for each in (ana, ben)] == ["admin", "member"]


@telegram
async def test_one_person_has_toolsets_and_a_time_zone_of_their_own(world):
    ana, ben, dee = world.admin(), world.member("ben"), world.member("dee")
    await ben.asks('/cron add "0 9 * * *" stand up')
    await ana.asks(f"/people set {ben.id} toolsets messaging")
    await ana.asks(f"/people set telegram:{ben.id} timezone Asia/Tokyo")
    for_ben, for_dee = await prompt_for(ben), await prompt_for(dee)
    assert "JST]" in for_ben.last and "UTC]" in for_dee.last
    assert ["send_message" in str(each.body["tools"]) for each in (for_ben, for_dee)] == [True, False]
    assert f"telegram:{ben.id} · ben · member · toolsets: messaging · Asia/Tokyo" in (await ana.asks("/people")).text

    await until(lambda: time.gmtime(world.rows("SELECT next_at FROM jobs")[0][0]).tm_hour == 0)
    assert datetime.fromisoformat((await the_job(world))["next_run_at"]).strftime("%H%z") == "09+0900"
    await ana.asks(f"/people unset {ben.id} timezone")
    await until(lambda: time.gmtime(world.rows("SELECT next_at FROM jobs")[0][0]).tm_hour == 9)


@telegram
async def test_one_person_has_a_budget_of_their_own(world):
    ana, ben, dee = world.admin(), world.member("ben"), world.member("dee")
    await ana.asks(f"/people set {ben.id} budget 1")
    assert "budget" in (await ben.asks("hello")).text and (await dee.asks("hello")).text == "OK."


@telegram
async def test_a_bad_value_for_a_person_is_refused_and_nothing_is_saved(world):
    ana, ben = world.admin(), world.member()
    for words, cause in {
        f"{ben.id} role boss": "'admin', 'member' or 'blocked'",
        f"{ben.id} timezone Mars": "IANA name",
        f"{ben.id} budget lots": "number of tokens",
        f"{ben.id} toolsets termnal": "no toolset termnal",
        "@ben role admin": "not a user id",
        f"irc:{ben.id} role admin": "no platform irc",
        f"{ana.id} role member": "your own role",
    }.items():
        assert cause in (await ana.asks(f"/people set {words}")).text
    assert "people" not in (world.home / "config.yaml").read_text()
    assert "private chat" in (await ana.inside(world.group()).asks("/people")).text


@telegram
async def test_blocking_someone_stops_their_jobs_and_cards_whatever_admitted_them(world):
    world.configure_platform(allow_all_users=True, unauthorized_dm_behavior="pair")
    ana, ben = world.admin(), world.member()
    await ben.asks('/cron add "every 1h" check')
    await ben.asks("/kanban create Tidy")
    assert "no access" in (await ana.asks(f"/people set {ben.id} role blocked")).text
    assert (await the_job(world))["state"] == "paused" and card_statuses(world) == ["scheduled"]
    await world.settled()
    shown = len(ben.room.texts)
    await ben.says("hello?")
    await ana.asks("hello")
    assert len(ben.room.texts) == shown and len(world.model.requests) == 1


@telegram
async def test_taking_someone_off_the_allowlist_stops_their_turn_subagents_and_processes(world, monkeypatch):
    for name in ("SETTINGS_CHECK_SECONDS", "REMOVAL_DELAY_SECONDS"):
        monkeypatch.setattr(gateway_process, name, 0.05)
    world.configure_platform(allow_bots="all")
    room, gate = world.group(), Gate()
    ana, dee, bot = world.admin(), world.admin("dee"), room.stranger("robot", bot=True)
    await result_of(dee, "terminal", command="sleep 600", background=True)
    world.model.will(call("delegate_task", goal="Count"), say(gate), say(gate))
    await dee.says("go")
    await gate.reached(2)  # the turn and its subagent
    for count, person in enumerate((ana, bot), 3):
        world.model.will(say(gate, "Not stopped."))
        await person.says("@talaria go")
        await gate.reached(count)
    registry = world.services.get(Terminals).process_registry
    assert [process.owner for process in registry.list_running()] == [f"telegram:{dee.id}"]

    world.configure_platform(allow_from=[ana.id], allow_admin_from=[ana.id])
    await until(lambda: not registry.list_running())
    endings = [ending for (ending,) in world.rows("SELECT ending FROM runs ORDER BY id")]
    assert endings == ["done", "stopped", "stopped", None, None]
    gate.open()
    await ana.sees("Not stopped.")


@telegram
@pytest.mark.parametrize("how", ["allowlist", "blocked"])
@pytest.mark.parametrize("background", [True, False], ids=["in the background", "left by a command"])
async def test_in_a_shared_session_only_the_removed_persons_processes_end(world, how, background):
    world.configure(group_sessions_per_user=False)
    ana, dee = (room := world.group()).admin("ana"), room.admin("dee")
    for person, lock in ((ana, "ana.lock"), (dee, "dee.lock")):
        command = f"exec 8>{lock}; flock 8; sleep 600" + ("" if background else " &")
        await result_of(person, "terminal", command=command, background=background)
        await until(partial(is_locked, person.workspace / lock))
    assert world.rows("SELECT count(DISTINCT session) FROM runs") == [(1,)]

    if how == "blocked":
        await ana.in_private().asks(f"/people set {dee.id} role blocked")
    else:
        before = world.services.profile.settings
        world.configure_platform(allow_from=[ana.id], allow_admin_from=[ana.id])
        await ana.asks("/whoami")  # which reads the settings again
        await gateway_process._stop_removed_users(world.services, before, world.services.profile.settings, delay=0)
    await world.settled()
    await until(lambda: not is_locked(dee.workspace / "dee.lock"))
    assert is_locked(ana.workspace / "ana.lock")


@telegram
async def test_an_allowlist_that_is_briefly_wrong_stops_nothing(world):
    ben, gate = world.member(), Gate()
    world.model.will(say(gate, "Still here."))
    await ben.says("go")
    await gate.reached()
    right = world.services.profile.settings
    wrong = right.model_copy(
        update={"platforms": {"telegram": right.platform("telegram").model_copy(update={"allow_from": ()})}}
    )
    await gateway_process._stop_removed_users(world.services, right, wrong, delay=0)
    gate.open()
    await ben.sees("Still here.")


async def check_work_stops_after(world, monkeypatch, person, lose_access):
    monkeypatch.setattr(owners, "MEMBERSHIP_CHECK_SECONDS", 0.2)
    ana = world.admin()
    await ana.asks("/whoami")
    await person.asks('/cron add "every 1h" check')
    await person.asks("/kanban create Tidy")
    job = (await the_job(world))["id"]
    await world.cli("cron", "run", job)
    await person.sees("Job: check")
    await owners.check_memberships(world.services)
    assert card_statuses(world) == ["ready"]

    lose_access()
    await world.cli("cron", "run", job)
    await ana.sees(f"The job {job} is paused", "no longer admitted")
    await until(lambda: card_statuses(world) == ["scheduled"])
    assert (await the_job(world))["state"] == "paused" and len(world.model.requests) == 1


async def test_leaving_an_admitted_chat_stops_ones_jobs_and_cards(world, monkeypatch):
    cy = world.group().stranger("cy")
    world.configure_platform(group_allowed_chats=[cy.room.chat])
    await check_work_stops_after(world, monkeypatch, cy, cy.leaves)


@discord
async def test_losing_a_discord_role_stops_ones_jobs_and_cards(world, monkeypatch):
    cy = world.group().stranger("cy")
    world.configure_platform(allowed_roles=[world.platform.add_role("staff", cy.id)])
    await check_work_stops_after(world, monkeypatch, cy, world.platform.roles_of[cy.id].clear)


@pytest.mark.platforms("slack")
async def test_work_goes_on_while_the_platform_cannot_say_who_is_in_the_chat(world):
    cy = world.group().stranger("cy")
    world.configure_platform(group_allowed_chats=[cy.room.chat])
    await cy.asks('/cron add "every 1h" check')
    world.platform.scopes.remove("channels:read")
    await cy.says("/cron run check")
    await cy.sees("Job: check")
    assert world.platform.api.calls["conversations.members"] == 1


async def test_the_platform_confirms_who_is_in_a_room(world):
    ops, name = world.group(), world.platform.name
    ana, ben = ops.admin("ana"), ops.member("ben")
    await ana.asks("/whoami")
    ben.leaves()
    room, unknown = Audience.room(Address(name, ops.chat)), Audience.room(Address(name, "404"))
    assert await is_in_room(world.services, f"{name}:{ana.id}", room)
    assert not await is_in_room(world.services, f"{name}:{ben.id}", room)
    assert not await is_in_room(world.services, f"elsewhere:{ana.id}", room)
    assert not await is_in_room(world.services, f"{name}:{ana.id}", unknown)


@discord
async def test_on_discord_a_hidden_channel_and_a_private_thread_have_members_of_their_own(world):
    ops = world.group()
    ana, ben, dee = ops.admin("ana"), ops.member("ben"), ops.member("dee")
    thread = world.platform.add_private_thread(ops.chat, ana.id, dee.id)
    world.platform.hide(ops.chat, dee.id)
    await ana.asks("/whoami")
    for at, expected in (
        (Address("discord", ops.chat), [True, True, False]),
        (Address("discord", ops.chat, thread, private_thread=True), [True, False, False]),
    ):
        room = Audience.room(at)
        assert [await is_in_room(world.services, f"discord:{each.id}", room) for each in (ana, ben, dee)] == expected
