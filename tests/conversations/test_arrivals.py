"""Messages that come twice, late, all at once, or during a turn."""

import re

import pytest

from core.chat import inbox
from tests.world.model import Gate, call, say
from tests.world.rig import until

telegram = pytest.mark.platforms("telegram")


def in_order(text, *words):
    positions = [text.find(word) for word in words]
    return -1 not in positions and positions == sorted(positions)


async def wait_until_handled(world, count):
    await until(lambda: world.rows("SELECT count(*) FROM inbox WHERE state = 'done'") == [(count,)])


async def test_messages_sent_while_the_gateway_was_down_reach_the_model_in_order(world):
    ana = world.admin()
    await ana.asks("hello")
    await world.stop()
    for word in ("apple", "banana", "cherry"):
        await ana.says(word)
    world.model.always(lambda request: say("Heard it all." if "cherry" in request.text else "Go on."))
    await world.start()
    await ana.sees("Heard it all.")
    assert in_order(world.model.requests[-1].text, "apple", "banana", "cherry")


async def test_a_message_that_was_stored_but_not_begun_is_answered_after_a_crash(world, monkeypatch):
    ana = world.admin()
    with monkeypatch.context() as patch:
        patch.setattr(inbox.messages, "handle_if_plain_text", lambda *_: False)
        patch.setattr(inbox.Inbox, "_start", lambda *_, **__: None)
        await ana.says("are you there?")
        await until(lambda: world.rows("SELECT state FROM inbox") == [("stored",)])
        await world.crash()
    await world.start()
    await ana.sees("OK.")
    await world.settled()
    assert len(world.model.requests) == 1


async def test_an_event_that_comes_again_is_acted_on_once_even_across_a_restart(world):
    ana = world.admin()
    await ana.asks("hello")
    await world.platform.redeliver()
    await world.restart()
    await world.platform.redeliver()
    await ana.asks("/new --yes")
    await world.platform.redeliver()
    await ana.asks("the last")
    await world.settled()
    assert ana.room.texts == ["OK.", "Started a new session.", "OK."]
    assert world.rows("SELECT count(*) FROM sessions") == [(2,)]


async def test_a_mention_with_a_link_is_one_turn_however_often_it_is_delivered(world):
    ops = world.group()
    world.model.will(say("It is a", gate := Gate(), " page."))
    await ops.admin("ana").says("@talaria what is https://example.com/page")
    await gate.reached()
    await world.platform.redeliver()
    await ops.admin("ana").sees("It is", unfinished=True)
    gate.open()
    await ops.admin("ana").sees("It is a page.")
    await world.settled()
    assert (ops.texts, len(world.model.requests)) == (["It is a page."], 1)


@pytest.mark.parametrize("mode", ["steer", "queue", "interrupt"])
async def test_follow_ups_all_reach_the_model_in_order(world, mode):
    world.configure(display={"busy_input_mode": mode})
    ana = world.admin()
    world.model.will(say(gate := Gate(), "First answer."), when=lambda request: "banana" not in request.text)
    world.model.always(lambda request: say("Heard it all." if "damson" in request.text else "Go on."))
    await ana.says("apple")
    await gate.reached()
    for word in ("banana", "cherry", "damson"):
        await ana.says(word)
    await wait_until_handled(world, 4)
    gate.open()
    await ana.sees("Heard it all.")
    await world.settled()
    assert in_order(world.model.requests[-1].text, "apple", "banana", "cherry", "damson")
    if mode == "interrupt":
        assert "First answer." not in ana.room.texts
    else:
        expected = {"steer": [], "queue": ["Queued for the next turn.", "Go on.", "Go on."]}[mode]
        assert sorted(ana.room.texts) == sorted(["First answer.", *expected, "Heard it all."])


async def test_messages_past_the_queue_limit_wait_and_outlive_a_shutdown(world, monkeypatch):
    monkeypatch.setattr("gateway.service.supervisor.DRAIN_TIMEOUT_SECONDS", 0.05)
    world.configure(message_limits={"queued": 2}, display={"busy_input_mode": "queue"})
    ana = world.admin()
    world.model.will(say(gate := Gate()))
    await ana.says("apple")
    await gate.reached()
    for word in ("banana", "cherry", "damson"):
        await ana.says(word)
    await until(lambda: world.rows("SELECT 1 FROM inbox WHERE hold = 'turn'"))
    await world.restart()
    await until(lambda: "damson" in world.model.requests[-1].text)
    await world.settled()
    assert in_order(world.model.requests[-1].text, "apple", "banana", "cherry", "damson")


async def test_messages_sent_during_a_shutdown_reach_the_model_once_and_in_order(world):
    ana = world.admin()
    world.model.will(say(gate := Gate(), "First answer."))
    world.model.always(lambda request: say("Heard it all." if "damson" in request.text else "Go on."))
    await ana.says("apple")
    await gate.reached()
    await ana.says("banana")
    world.services.lifetime.stop()
    await ana.says("cherry")
    gate.open()
    await ana.sees("First answer.")
    await ana.says("damson")
    await world.restart()
    await ana.sees("Heard it all.")
    assert re.findall("banana|cherry|damson", world.model.requests[-1].text) == ["banana", "cherry", "damson"]


@telegram
async def test_steer_joins_the_running_turn_and_queue_waits_for_it(world):
    world.configure(display={"busy_input_mode": "interrupt"})
    ana = world.admin()
    world.model.will(say(gate := Gate(), calls=call("search_files", pattern="x").calls), say("One."), say("Two."))
    await ana.says("apple")
    await gate.reached()
    assert "Queued" in (await ana.asks("/q banana")).text
    assert "next step" in (await ana.asks("/steer cherry")).text
    gate.open()
    await ana.sees("Two.")
    _, steered, queued = world.model.requests
    assert "cherry" in steered.last and "banana" not in steered.text and "banana" in queued.last


@telegram
async def test_a_long_message_is_refused_with_its_size(world):
    world.configure(message_limits={"characters": 100})
    assert "101 characters, and the limit is 100" in (await world.member().asks("x" * 101)).text
    assert world.model.requests == []


@pytest.mark.platforms("discord", "slack")
async def test_a_message_that_was_cut_in_the_middle_of_an_emoji_is_answered(world):
    answer = await world.admin().asks("look \ud83d")
    assert answer.text == "OK." and "look \ufffd" in world.model.requests[-1].last


@telegram
async def test_a_flood_gets_one_notice_and_can_still_be_stopped(world):
    world.configure(message_limits={"per_minute": 2})
    ben = world.member()
    for _ in range(10):
        await ben.says("/whoami")
    await ben.says("/stop")
    await ben.sees("Stopped.")
    await world.member("dee").asks("hello")
    await world.settled()
    assert len(ben.room.texts) == 4 and sum("over 2 messages a minute" in text for text in ben.room.texts) == 1


@telegram
async def test_replies_to_a_flood_do_not_delay_replies_to_others_in_the_group(world):
    ops = world.group()
    ben, dee = ops.member("ben"), ops.member("dee")
    await world.start()
    adapter, gate = world.services.adapters["telegram"], Gate()
    send = adapter.send

    async def send_when_open(*args, **kwargs):
        await gate.hold()
        return await send(*args, **kwargs)

    adapter.send = send_when_open
    for _ in range(10):
        await ben.says("/whoami")
    await wait_until_handled(world, 10)
    await dee.says("/stop")
    await wait_until_handled(world, 11)
    gate.open()
    await world.settled()
    assert len(ops.texts) == 11 and "Nothing is running." in ops.texts[:3]


@telegram
async def test_with_one_turn_at_a_time_a_long_queue_does_not_block_another_session(world):
    world.configure(max_concurrent_sessions=1, display={"busy_input_mode": "queue"})
    ben, dee = world.member("ben"), world.member("dee")
    world.model.will(say(gate := Gate(), "Done."))
    for number in range(4):
        await ben.says(f"ben {number}")
    await dee.says("dee here")
    await wait_until_handled(world, 5)
    await gate.reached()
    assert len(world.model.requests) == 1
    gate.open()
    await dee.sees("OK.")
    assert "dee here" in world.model.requests[1].last


async def test_a_restart_command_that_comes_again_restarts_nothing(world):
    ana = world.admin()
    await ana.says("/restart")
    await until(world.services.lifetime.stopping.is_set)
    await world.restart()
    await world.platform.redeliver()
    await ana.sees("has restarted")
    assert (await ana.asks("hello")).text == "OK."
    assert not world.services.lifetime.stopping.is_set()
