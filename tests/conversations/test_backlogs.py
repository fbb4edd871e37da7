"""Limits delay messages, edits reach the ones that wait, and a fault of the machine loses none."""

import errno
import re
import time

import pytest

from adapters.discord import parsing as discord_parsing
from adapters.matrix import parsing as matrix_parsing
from adapters.slack.parsing import EventParser
from adapters.telegram import parsing as telegram_parsing
from core.chat import backlog, inbox, messages, turns
from core.chat.backlog_signal import BacklogSignal
from tests.world.model import Gate, say
from tests.world.platform import File
from tests.world.rig import until

telegram = pytest.mark.platforms("telegram")


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(backlog, "QUIET_SECONDS", 0.05)


def notes_in(request):
    return [int(number) for number in re.findall(r"note (\d+)\.", request.text)]


async def wait_for_rows(world, condition, count):
    await until(lambda: world.rows(f"SELECT count(*) FROM inbox WHERE {condition}") == [(count,)])


async def start_with_backlog(world, monkeypatch, count):
    """Start the gateway, and let the backlog's quiet period run only once all its messages have arrived."""
    with monkeypatch.context() as patch:
        patch.setattr(backlog, "QUIET_SECONDS", 3600)
        patch.setattr(backlog, "MAX_COLLECT_SECONDS", 3600)
        await world.start()
        await wait_for_rows(world, "hold = 'turn'", count)
    world.services.get(BacklogSignal).changed.set()


async def start_long_turn(world, person):
    world.model.will(say(gate := Gate(), "First answer."))
    await person.says("apple")
    await gate.reached()
    return gate


@pytest.mark.abilities("many messages")
async def test_a_backlog_is_read_whole_and_in_order_in_one_turn(world, monkeypatch):
    world.configure(message_limits={"queued": 4}, display={"busy_input_mode": "queue"})
    ben = world.member()
    await ben.asks("hello")
    await world.stop()
    for number in range(40):
        await ben.says(f"note {number}.")
    monkeypatch.setattr(turns, "LATE_SECONDS", 0)
    await start_with_backlog(world, monkeypatch, 40)
    await until(lambda: len(ben.room.texts) == 2)
    await world.settled()
    assert [notes_in(request) for request in world.model.requests] == [[], list(range(40))]
    assert ben.room.texts == ["OK.", "OK."]


@telegram
async def test_messages_sent_minutes_apart_are_no_flood_and_fill_turns_up_to_the_length_limit(world, monkeypatch):
    world.configure(message_limits={"per_minute": 1, "characters": 250}, display={"busy_input_mode": "queue"})
    ben, start = world.member(), int(time.time()) - 6 * 3600
    await world.start()
    await world.stop()
    for number in range(5):
        await ben.says(f"note {number}.".ljust(80, "x"), date=start + 300 * number)
    await start_with_backlog(world, monkeypatch, 5)
    await wait_for_rows(world, "state = 'done'", 5)
    await world.settled()
    assert [notes_in(request)[-1] for request in world.model.requests] == [1, 3, 4]
    assert time.strftime("%H:%M", time.localtime(start)) in world.model.requests[0].text
    assert ben.room.texts == ["OK."] * 3


@telegram
async def test_a_flood_is_delayed_with_one_notice_and_outlives_a_restart(world, monkeypatch):
    world.configure(message_limits={"per_minute": 2})
    ben, real_time = world.member(), time.time
    for number in range(5):
        await ben.says(f"note {number}.")
    await ben.sees("over 2 messages a minute")
    await wait_for_rows(world, "hold = 'rate'", 3)
    await until(lambda: world.model.requests)
    for minutes, count in ((1, 4), (2, 5)):
        await world.stop()
        monkeypatch.setattr(time, "time", lambda minutes=minutes: real_time() + 60 * minutes)
        await world.start()
        await until(lambda count=count: notes_in(world.model.requests[-1]) == list(range(count)))
        await wait_for_rows(world, "hold = 'rate'", 5 - count)
    assert sum("a minute" in text for text in ben.room.texts) == 1


@telegram
async def test_past_the_ceiling_one_notice_names_the_messages_that_were_not_read(world):
    world.configure(message_limits={"queued": 1, "waiting": 3}, display={"busy_input_mode": "queue"})
    ana = world.admin()
    gate = await start_long_turn(world, ana)
    for number in range(8):
        await ana.says(f"note {number}.")
    await ana.sees("limit of 3 waiting messages. Not read: 4, from “note 4.” to “note 7.”")
    gate.open()
    await world.settled()
    assert sum("Not read" in text for text in ana.room.texts) == 1
    await ana.asks("note 8.")
    assert notes_in(world.model.requests[-1]) == [0, 1, 2, 3, 8]


@telegram
async def test_commands_past_the_queue_limit_wait_for_their_own_turns_and_stop_drops_them(world):
    world.configure(message_limits={"queued": 1})
    ana = world.admin()
    gate = await start_long_turn(world, ana)
    for number in range(3):
        await ana.asks(f"/queue note {number}.")
    gate.open()
    await world.settled()
    assert [notes_in(request) for request in world.model.requests] == [[], [0], [0, 1], [0, 1, 2]]

    await start_long_turn(world, ana)
    for number in (3, 4):
        await ana.asks(f"/queue note {number}.")
    await ana.asks("/stop")
    await ana.asks("note 5.")
    assert notes_in(world.model.requests[-1]) == [0, 1, 2, 5]


@telegram
@pytest.mark.parametrize("is_paused", [False, True])
async def test_a_goal_past_the_queue_limit_waits_for_its_turn(world, is_paused):
    world.configure(message_limits={"queued": 1})
    ana = world.admin()
    gate = await start_long_turn(world, ana)
    await ana.asks("/queue note 0.")
    await ana.says("/goal note 1.")
    await wait_for_rows(world, "hold = 'turn'", 1)
    assert "Working" in (await ana.asks("/goal resume")).text
    if is_paused:
        await ana.asks("/goal pause")
    world.model.will(say("DONE"), when="Goal: note 1.")
    gate.open()
    await wait_for_rows(world, "state != 'done'", 0)
    await world.settled()
    assert notes_in(world.model.requests[2]) == [0, 1]
    assert ("Paused" if is_paused else "has been met") in (await ana.asks("/goal")).text


async def test_an_edit_replaces_a_message_that_waits_and_not_one_that_was_read(world):
    world.configure(message_limits={"queued": 1}, display={"busy_input_mode": "queue"})
    ana = world.admin()
    answered = await ana.says("note 0.")
    await ana.sees("OK.")
    gate = await start_long_turn(world, ana)
    queued, held = await ana.says("note 1."), await ana.says("note 2.")
    await wait_for_rows(world, "hold = 'turn'", 1)
    await ana.edits(answered, "@talaria note 100.")
    await ana.edits(queued, "note 1000.")
    await ana.edits(queued, "note 10.")
    await ana.edits(held, "note 20.")
    await wait_for_rows(world, "work LIKE '%note 20.%'", 1)
    gate.open()
    await world.settled()
    assert notes_in(world.model.requests[-1]) == [0, 10, 20] and len(world.model.requests) == 4
    assert world.model.requests[-2].last.endswith("]\n\nnote 10.")


async def test_an_edit_that_adds_the_mention_starts_one_turn(world):
    ana = world.group().admin("ana")
    question = await ana.says("what is the tine")
    await ana.edits(question, "what is the time")
    await ana.edits(question, "@talaria what is the time")
    await ana.sees("OK.")
    await ana.edits(question, "@talaria what is the time now")
    await ana.asks("/whoami")
    await world.settled()
    assert len(world.model.requests) == 1 and world.model.requests[0].last.endswith("what is the time")


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.platforms("discord", "slack")
async def test_an_edit_that_adds_the_mention_while_the_gateway_is_down_starts_one_turn(world, in_thread):
    room = world.group()
    await room.admin("ana").asks("/whoami")
    ana = (room.new_thread() if in_thread else room).admin("ana")
    question, remark = await ana.says("what is the time"), await ana.says("a remrak")
    await world.admin().asks("/whoami")
    await room.admin("ana").asks("/whoami")
    await world.stop()
    await ana.edits(question, "@talaria what is the time")
    await ana.edits(remark, "a remark")
    await world.start()
    await ana.sees("OK.")
    await world.restart()
    await ana.asks("@talaria /whoami")
    await world.settled()
    assert len(world.model.requests) == 1 and world.model.requests[0].last.endswith("what is the time")


async def test_an_edit_while_the_gateway_is_down_replaces_a_message_that_waits(world):
    world.configure(display={"busy_input_mode": "queue"})
    ana = world.admin()
    await start_long_turn(world, ana)
    queued = await ana.says("note 1.")
    await ana.sees("Queued")
    await world.crash()
    await ana.edits(queued, "note 10.")
    world.model.will(say(gate := Gate(), "First answer."))
    await world.start()
    await until(lambda: world.rows("SELECT 1 FROM runs WHERE work LIKE '%note 10.%'"))
    gate.open()
    await world.settled()
    assert notes_in(world.model.requests[-1]) == [10]


@telegram
async def test_an_edit_during_a_download_replaces_the_caption(world):
    ana, gate = world.admin(), Gate()
    await world.start()
    adapter = world.services.adapters["telegram"]
    download = adapter.download

    async def download_when_open(*args, **kwargs):
        await gate.hold()
        await download(*args, **kwargs)

    adapter.download = download_when_open
    sent = await ana.says("delete this", files=[File("plan.txt", b"plan")])
    await gate.reached()
    await ana.edits(sent, "keep this safe")
    await wait_for_rows(world, "body LIKE '%keep this%'", 1)
    gate.open()
    await ana.sees("OK.")
    prompt = world.model.requests[0].last
    assert prompt.endswith("keep this safe") and "plan.txt" in prompt and "delete" not in prompt


@pytest.mark.parametrize("was_down", [False, True])
async def test_a_message_that_meets_a_lack_of_descriptors_is_not_skipped_or_overtaken(world, monkeypatch, was_down):
    world.platform.require("remote server")
    ana = world.admin()
    await ana.asks("hello")
    failures = [OSError(errno.EMFILE, "Too many open files")]

    def fail_once(parse):
        def parse_or_fail(*args):
            if failures and "note 1." in repr([getattr(each, "content", each) for each in args]):
                raise failures.pop()
            return parse(*args)

        return parse_or_fail

    if was_down:
        await world.stop()
    parsers = (telegram_parsing, "parse_update"), (discord_parsing, "parse_message"), (EventParser, "parse_message")
    for owner, name in (*parsers, (matrix_parsing.EventParser, "message")):
        monkeypatch.setattr(owner, name, fail_once(getattr(owner, name)))
    await ana.says("note 1.")
    await ana.says("note 2.")
    if was_down:
        await world.start()
    await until(lambda: 2 in notes_in(world.model.requests[-1]))
    assert notes_in(world.model.requests[-1]) == [1, 2] and not failures


@telegram
@pytest.mark.parametrize("is_crash", [True, False])
async def test_a_message_is_set_aside_after_three_crashes_but_not_after_clean_stops(world, monkeypatch, is_crash):
    monkeypatch.setattr("gateway.service.supervisor.DRAIN_TIMEOUT_SECONDS", 0.01)
    ana, attempts, gate = world.admin(), [], Gate()

    async def hang(*_):
        attempts.append(True)
        await gate.hold()

    with monkeypatch.context() as patch:
        patch.setattr(messages, "build_prompt", hang)
        if is_crash:  # a process that dies records nothing
            patch.setattr(inbox.inbox_rows, "forgive_attempts", lambda *_, **__: None)
        await ana.says("look", files=[File("plan.txt", b"plan")])
        for count in (1, 2, 3):
            await until(lambda count=count: len(attempts) == count)
            await (world.restart() if count < 3 else world.stop())
    await world.start()
    await ana.sees("crashed 3 times" if is_crash else "OK.")
    assert (await ana.asks("hello")).text == "OK."
