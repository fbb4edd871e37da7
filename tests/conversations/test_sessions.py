"""Who shares a session, and the commands that start, stop, rewind and reopen one."""

import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from core.chat.turns import is_due_for_reset
from core.settings.root import Settings
from tests.world.model import Gate, call, fail, say
from tests.world.people import Room

telegram = pytest.mark.platforms("telegram")


async def context_of(person, text="@talaria go on"):
    await person.asks(text)
    return person.room.world.model.requests[-1].text


@pytest.mark.abilities("many messages")
async def test_one_person_cannot_read_resume_or_stop_anothers_session(world):
    ops = world.group()
    ana, ben = ops.member("ana"), ops.admin("ben")
    await ana.asks("/title Vault")
    world.model.will(say(gate := Gate(), "Kept."), when="swordfish")
    await ana.says("@talaria the code word is swordfish")
    await gate.reached()
    [(session,)] = world.rows("SELECT id FROM sessions WHERE title = 'Vault'")

    assert "swordfish" not in await context_of(ben, "@talaria what is the code word?")
    assert "Vault" not in (await ben.asks("/sessions")).text
    answers = {(await ben.asks(f"/resume {name}")).text for name in ("Vault", session, "nonesuch")}
    assert answers == {"No session of yours matches that. /sessions lists your sessions."}
    assert (await ben.asks("/stop")).text == "Nothing is running."
    await ben.asks("/new --yes")
    assert "swordfish" not in await context_of(ben)
    gate.open()
    await ana.sees("Kept.")


async def test_overlapping_turns_and_their_subagents_keep_their_own_chats(world):
    def is_child(name):
        return lambda request: f"clear away the {name}" in request.text and f"{name}.txt" not in request.text

    ana, eve = world.group("ops").admin("ana"), world.group("dev").admin("eve")
    gate = Gate()
    for name in ("apples", "pears"):
        world.model.will(
            say(gate, calls=call("write_file", path=f"{name}.txt", content=name).calls),
            call("send_file", path=f"{name}.txt"),
            call("delegate_task", goal=f"clear away the {name}"),
            when=name,
        )
        world.model.will(call("terminal", command=f"rm -rf ~/{name}"), say("It was refused."), when=is_child(name))
    world.model.always(lambda request: say(f"Left the {'apples' if 'apples' in request.text else 'pears'} alone."))
    await ana.says("@talaria apples")
    await eve.says("@talaria pears")
    await gate.reached(2)
    gate.open()
    for person, name in ((eve, "pears"), (ana, "apples")):
        await person.presses(await person.sees(f"rm -rf ~/{name}", buttons=["Deny"]), "Deny")
        await person.sees(f"Left the {name} alone.")
        assert [each.files for each in person.room.messages if each.files] == [{f"{name}.txt": name.encode()}]
    assert "pears" not in str(ana.room.texts) and "apples" not in str(eve.room.texts)


@pytest.mark.platforms("discord")
async def test_a_mention_in_a_channel_gets_its_history_but_not_what_others_told_the_bot(world):
    world.configure_platform(mention_patterns=["^hey bot"])
    room = world.group()
    ana, ben = room.member("ana"), room.member("ben")
    world.model.will(say(gate := Gate()), when="swordfish")
    await ana.says("hey bot, the code word is swordfish")
    await gate.reached()
    await ana.says("lunch is at noon")
    text = await context_of(ben, "@talaria when is lunch?")
    assert 'ana: "lunch is at noon"' in text and "swordfish" not in text


async def test_a_room_can_share_one_session_while_its_threads_do_not(world):
    world.configure(group_sessions_per_user=False, thread_sessions_per_user=True)
    ops = world.group()
    thread = ops.new_thread()
    await ops.member("ana").asks("@talaria apples")
    text = await context_of(ops.member("ben"))
    assert "apples" in text and "from ana (member)]" in text and "from ben (member)]" in text
    assert "someone else's" in (await ops.member("ana").asks("/retry")).text
    assert "apples" not in await context_of(thread.member("ana"), "@talaria pears")
    await context_of(thread.member("ben"))
    assert [message["role"] for message in world.model.requests[-1].body["messages"]] == ["system", "user"]


async def test_a_reply_continues_the_session_and_carries_the_quoted_message(world):
    ana = world.group().admin("ana")
    world.model.will(say("Apples are red."))
    answer = await ana.asks("@talaria about apples")
    assert (await ana.asks("why?", reply_to=answer)).thread == ""
    request = world.model.requests[-1]
    assert "about apples" in request.text and "In reply to you: Apples are red." in request.last


@pytest.mark.abilities("many messages")
async def test_new_asks_first_and_only_its_caller_can_answer(world):
    ops = world.group()
    ana, ben = ops.member("ana"), ops.member("ben")
    await ana.asks("@talaria apples")
    await ana.presses(await ana.asks("/new"), "Cancel")
    await ana.sees("Nothing was changed.")
    question = await ana.asks("/new Ana’s plan")
    await ben.presses(question, "New session")
    await ben.sees("for someone else")
    assert "apples" in await context_of(ana)
    await ana.presses(question, "New session")
    assert (await ana.sees("Started a new session.")).ref == question.ref
    assert "apples" not in await context_of(ana)

    listing = await ana.asks("/resume")
    assert "Ana’s plan" in listing.text
    await ana.presses(listing, "2. apples")
    await ana.sees("Resumed apples.")
    assert "apples" in await context_of(ana)
    assert "Resumed" in (await ana.asks("/resume ANA'S PLAN")).text


@telegram
async def test_a_session_moves_into_a_private_chat_but_never_out_of_one(world):
    in_group = world.group().member("ana")
    in_private = in_group.in_private()
    await in_private.asks("my secret")
    await in_private.asks("/title Diary")
    await in_group.asks("@talaria apples")
    assert "Diary" not in (await in_group.asks("/sessions")).text
    assert "No session of yours matches" in (await in_group.asks("/resume Diary")).text
    await in_private.asks("/resume 1")
    assert "apples" in await context_of(in_private, "another secret")
    assert "secret" not in (await context_of(in_group)).replace(world.model.requests[-1].system, "")


@telegram
async def test_retry_undo_and_branch_change_what_the_model_sees(world):
    ana = world.admin()
    assert "nothing to retry" in (await ana.asks("/retry")).text
    world.model.will(say("One."), say("A poor answer."), say("A better answer."))
    await ana.asks("apples")
    await ana.asks("pears")
    text = await context_of(ana, "/retry")
    assert text.count("pears") == 1 and "poor answer" not in text

    await ana.asks("/title Fruit")
    await ana.asks("/fork")
    stale = await ana.asks("/undo")
    await ana.asks("plums")
    await ana.presses(stale, "Undo")
    await ana.sees("session has changed since")
    await ana.presses(await ana.asks("/undo 2"), "Undo")
    await ana.sees("Removed “pears”")
    assert "apples" in (text := await context_of(ana)) and "pears" not in text and "plums" not in text
    await ana.asks("/resume fruit")
    assert "A better answer." in (text := await context_of(ana)) and "plums" not in text
    assert "must be 1 or more" in (await ana.asks("/undo 0")).text


@telegram
async def test_history_cannot_be_changed_under_a_running_turn(world):
    ana = world.admin()
    world.model.will(say("One.", tokens=(1200, 34)), say(gate := Gate()))
    await ana.asks("apples")
    await ana.says("pears")
    await gate.reached()
    for line in ("/retry", "/undo", "/branch"):
        assert "A turn is running. Wait" in (await ana.asks(line)).text
    status = (await ana.asks("/status")).text
    facts = ("scripted", "Context: 1,234 of", "A turn is running", f"{world.platform.name}: connected")
    assert all(fact in status for fact in facts)


@pytest.mark.platforms("discord", "slack")
async def test_stop_in_a_channel_reaches_the_thread_that_the_mention_opened(world):
    world.configure_platform(auto_thread=True, reply_in_thread=True)
    ops = world.group()
    world.model.will(say("Thinking about it", Gate()))
    thread = Room(world, ops.chat, await ops.admin("ana").says("@talaria apples"))
    await thread.admin("ana").sees("Thinking", unfinished=True)
    assert (await ops.admin("eve").asks("/stop")).text == "Nothing is running."
    assert (await ops.admin("ana").asks("/stop")).text == "Stopped."
    await world.settled()
    assert thread.texts == []


@telegram
async def test_an_idle_session_is_reset_and_can_be_resumed(world):
    world.configure(session_reset={"mode": "idle", "idle_minutes": 30})
    ana = world.admin()
    await ana.asks("apples")
    assert "apples" in await context_of(ana)
    with closing(sqlite3.connect(world.home / "talaria.db")) as database, database:
        database.execute("UPDATE sessions SET active_at = active_at - 1801")
    assert "This is a new session" in (await ana.asks("pears")).text
    await ana.sees("OK.")
    assert "apples" not in world.model.requests[-1].text
    await ana.asks("/resume 2")
    assert "apples" in await context_of(ana)


@pytest.mark.parametrize(
    ("mode", "then", "now", "is_due"),
    [
        ("daily", "2027-03-13T23:00-05:00", "2027-03-14T03:59-04:00", False),
        ("daily", "2027-03-13T23:00-05:00", "2027-03-14T04:00-04:00", True),
        ("daily", "2027-03-14T04:00-04:00", "2027-03-15T03:59-04:00", False),
        ("both", "2027-03-15T05:00-04:00", "2027-03-15T06:00-04:00", True),
        ("none", "2027-01-01T05:00-05:00", "2027-03-15T06:00-04:00", False),
    ],
)
def test_a_daily_reset_follows_the_local_clock(mode, then, now, is_due):
    settings = Settings(timezone="America/New_York", session_reset={"mode": mode, "idle_minutes": 60})
    assert is_due_for_reset(settings, *(datetime.fromisoformat(each).timestamp() for each in (then, now))) is is_due


def test_a_time_zone_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="IANA name"):
        Settings(timezone="Europe/Atlantis")


@pytest.mark.platforms("telegram")
async def test_a_title_is_generated_once_when_it_is_first_needed(world):
    world.configure(auxiliary={"title_generation": {"enabled": True, "model": "namer"}})
    ana = world.member()
    for line in ("how long to bake rye?", "/new --yes", "and spelt?", "/new --yes Mine", "and oats?"):
        await ana.asks(line)
    assert len(world.model.requests) == 3

    world.model.will(say('**"Baking rye."**\nI hope that helps.'), when="rye")
    world.model.will(fail(400), say("Spelt"), when="spelt")
    listing = (await ana.asks("/sessions")).text
    assert "1. Mine" in listing and "2. and spelt?" in listing and "3. Baking rye ·" in listing
    await ana.asks("/resume 2")
    assert (await ana.asks("/title")).text == "This session is called Spelt."
    await ana.asks("/resume")
    assert [request.model for request in world.model.requests[3:]] == ["namer"] * 3
