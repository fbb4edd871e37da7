"""Conversations that only Slack has."""

import json
from dataclasses import replace

import pytest

from tests.world.model import Gate, say
from tests.world.people import Room
from tests.world.platform import Fault
from tests.world.rig import until

pytestmark = pytest.mark.platforms("slack")


@pytest.fixture
def mixture(world):
    """Two advisers and an aggregator, held at the gates that this returns."""
    advising, answering = Gate(), Gate()
    slots = [{"provider": "custom", "model": name} for name in ("first", "second", "judge")]
    preset = {"reference_models": slots[:2], "aggregator": slots[2]}
    world.configure(moa={"default_preset": "panel", "presets": {"panel": preset}})
    world.model.always(
        lambda request: say("Use rye", answering, ", always.") if request.model == "judge" else say(advising, "Rye.")
    )
    return advising, answering


async def asking_in_a_new_thread(world, text="@talaria go"):
    world.configure_platform(reply_in_thread=True)
    ana = world.group().admin("ana")
    return ana.inside(replace(ana.room, thread=await ana.says(text)))


@pytest.mark.parametrize("place", ["a channel", "a public channel without the bot", "a thread"])
async def test_moa_is_acknowledged_asks_in_parallel_and_streams(world, mixture, place):
    advising, answering = mixture
    room = Room(world, world.platform.add_group("ops", joined="without" not in place))
    ana = (room.new_thread() if place == "a thread" else room).admin("ana")

    await ana.says("/moa Which flour?")
    await advising.reached(2)
    await until(lambda: not world.platform.unacknowledged)
    advising.open()
    preview = await ana.sees("Use rye", unfinished=True)
    answering.open()
    assert await ana.sees("Use rye, always.") is preview


async def test_moa_answers_whole_in_a_private_channel_without_the_bot(world, mixture):
    for gate in mixture:
        gate.open()
    ana = Room(world, world.platform.add_group("board", joined=False, public=False)).admin("ana")
    await ana.says("/moa Which flour?")
    assert (await ana.sees("Use rye, always.")).frames == ["Use rye, always."]
    await world.settled()
    assert len(ana.room.messages) == 2  # with the advisers' panel


async def test_a_mention_with_a_link_starts_one_turn_that_streams_in_a_thread(world):
    world.model.will(say("It is **rye", gate := Gate(), "** <!channel>."))
    ana = await asking_in_a_new_thread(world, "@talaria what is https://example.com/flour")
    await world.platform.redeliver()
    stream = await ana.sees("It is", unfinished=True)
    assert stream.streaming
    gate.open()

    assert await ana.sees("It is rye <!channel>.") is stream
    await world.settled()
    assert (len(world.model.requests), world.platform.messages, stream.pings) == (1, [stream], [])


@pytest.mark.parametrize("strict", [False, True])
async def test_a_thread_that_the_bot_opened_needs_no_mention_unless_strict(world, strict):
    world.configure(slack={"strict_mention": strict})
    ana = await asking_in_a_new_thread(world)
    await ana.sees("OK.")
    await ana.says("and then?")
    await ana.says("!deploy now")  # for another bot
    await ana.says("!whoami")
    await ana.sees("admin")
    await world.settled()
    assert len(world.model.requests) == (1 if strict else 2)
    assert not any("deploy" in text for text in ana.room.texts)


async def test_the_stop_button_stops_the_turn(world):
    world.model.will(say("Once upon", Gate(), " a time"))
    ana = await asking_in_a_new_thread(world)
    stream = await ana.sees("Once upon", unfinished=True)

    await world.platform.press_stop(stream, ana.id)
    await world.model.requests[0].abandoned.wait()
    await world.settled()
    assert not any(each.streaming for each in ana.room.messages)
    await until(lambda: list(world.platform.sessions.values()) == ["active"])


async def test_a_table_that_changes_shape_goes_on_by_edits_in_the_same_message(world):
    first, second = Gate(), Gate()
    world.model.will(say("Prices:\n\n|a|b|\n|-|-|\n|1|2|\n", first, "|rye|four|\n", second, "\nDone."))
    ana = await asking_in_a_new_thread(world)
    stream = await ana.sees("1 | 2", unfinished=True)
    first.open()
    await ana.sees("rye | four", unfinished=True)
    second.open()
    assert await ana.sees("1   | 2", "Done.") is stream


@pytest.mark.parametrize("faults", [(), (Fault.LOST_RESPONSE,)], ids=["known", "in doubt"])
async def test_a_stream_left_open_by_a_crash_becomes_the_answer(world, faults):
    world.platform.fail_next("stream", *faults)
    world.model.will(say("First try", Gate()), say("Second try."))
    ana = await asking_in_a_new_thread(world)
    stream = await ana.sees("First try", unfinished=True)
    await world.crash(between_sends=False)
    await world.start()
    assert await ana.sees("Second try.") is stream
    assert world.platform.messages == [stream]


async def test_what_was_said_during_a_long_outage_reaches_the_model_in_order(world):
    ana = world.admin()
    await ana.asks("hello")
    await world.stop()
    for word in ("alpha", "bravo", "charlie"):
        await ana.says(word)
    world.platform.give_up_retries()
    await world.start()

    prompt = (await until(lambda: [each for each in world.model.requests if "charlie" in each.text]))[0].text
    assert prompt.index("alpha") < prompt.index("bravo") < prompt.index("charlie")


async def test_a_rate_limited_reaction_holds_up_no_answer(world):
    world.platform.throttle_seconds = 600
    world.platform.fail_next("react", Fault.THROTTLED)
    world.model.will(say(gate := Gate(), "Rye."))
    ana = world.admin()
    await ana.says("Which flour?")
    await until(lambda: not world.platform.faults["react"])
    await ana.asks("/whoami")
    gate.open()
    await ana.sees("Rye.")


async def test_the_manifest_can_leave_out_the_agent(world):
    app = json.loads((await world.cli("slack", "manifest")).out)
    assert [each["command"] for each in app["features"]["slash_commands"]] == ["/talaria", "/moa", "/kanban"]
    assert "agent_view" in app["features"] and app["settings"]["socket_mode_enabled"]

    plain = (await world.cli("slack", "manifest", "--no-agent", "--name", "Oven")).out
    assert '"Oven"' in plain and "agent_" not in plain and "assistant" not in plain
    assert (await world.cli("slack", "manifest", "--name", "x" * 36)).code == 2


async def test_no_more_answers_get_a_preview_than_edits_can_finish(world):
    world.model.always(lambda request: say(thinking, "Rye", writing, " it is."))
    thinking, writing = Gate(), Gate()
    people = [world.member(f"user{number}") for number in range(60)]
    for person in people:
        await person.says("Which flour?")
    await thinking.reached(60)
    thinking.open()
    await writing.reached(60)
    await world.admin().asks("/whoami")  # any previews are ahead of it
    assert sum(each.text.startswith("Rye") for each in world.platform.messages) <= 50
    writing.open()
    for person in people:
        await person.sees("Rye it is.")
