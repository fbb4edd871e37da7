"""How an answer reaches the chat, whatever the platform does meanwhile."""

import asyncio
import contextlib
import re
import time

import pytest

from core.delivery.sender import Sender
from core.platforms.adapter import MaybeSent, NotSent
from core.platforms.types import Address
from tests.world.model import Gate, say
from tests.world.platform import Fault
from tests.world.rig import until
from tests.world.shortcuts import result_of

only_telegram = pytest.mark.platforms("telegram")


@pytest.fixture
def ana(world):
    world.platform.throttle_seconds = 1 if world.platform.name == "telegram" else 0.1  # Telegram uses whole seconds
    world.configure(streaming={"transport": "edit"})
    return world.admin()


async def start_answer(world, person, first, rest):
    """Have the model stop after `first`, and return the preview and the gate that holds the rest."""
    world.model.will(say(first, gate := Gate(), rest))
    await person.says("@talaria go")
    return await person.sees(first.split()[0].strip("*"), unfinished=True), gate


async def test_an_answer_grows_in_one_message_and_loses_its_cursor_at_the_end(world, ana):
    preview, gate = await start_answer(world, ana, "Once upon **a ti", "me** there was.")
    assert preview.text == "Once upon a ti ▉"
    gate.open()
    assert await ana.sees("Once upon a time there was.") is preview
    assert not any("*" in frame for frame in preview.frames)


@only_telegram
async def test_the_cursor_can_be_changed(world, ana):
    world.configure(streaming={"cursor": "…"})
    preview, _ = await start_answer(world, ana, "Once", " more")
    assert preview.text == "Once…"


@only_telegram
@pytest.mark.parametrize(
    "off",
    [
        {"streaming": {"enabled": False}},
        {"streaming": {"transport": False}},
        {"display": {"platforms": {"telegram": {"streaming": False}}}},
    ],
)
async def test_with_streaming_off_only_the_whole_answer_is_shown(world, ana, off):
    world.configure(**off)
    world.model.will(say("One", 0.05, " two."))
    assert (await ana.asks("go")).frames == ["One two."]


@only_telegram
async def test_an_adapter_that_cannot_edit_gets_whole_messages(world, ana):
    await world.start()
    full_adapter = world.services.adapters["telegram"]
    members = {name: getattr(full_adapter, name) for name in ("limits", "fits", "send", "close")}
    world.services.adapters["telegram"] = type("Plain", (), members)()
    world.model.will(say("One", 0.05, " two."))
    assert (await ana.asks("go")).frames == ["One two."]


@only_telegram
async def test_few_new_characters_wait_longer_than_many(world, ana):
    world.configure(streaming={"edit_interval": 0.05, "buffer_threshold": 1000})
    world.model.will(say("a", *[chunk for _ in range(30) for chunk in (0.02, "a")]))
    began = time.monotonic()
    answer = await ana.asks("go")
    assert len(answer.frames) <= 2 + (time.monotonic() - began) / 0.1


@only_telegram
async def test_a_private_chat_streams_by_drafts_whose_button_stops_the_turn(world):
    ana = world.admin()
    draft, gate = await start_answer(world, ana, "Once upon", " a time.")
    assert (world.platform.drafts, ana.room.texts) == ([draft], [])
    gate.open()
    assert (await ana.sees("Once upon a time.")).frames == ["Once upon a time."]

    draft, _ = await start_answer(world, ana, "Twice upon", " a time.")
    world.platform.stop_draft(draft)
    await ana.sees("Stopped")
    await until(world.model.requests[-1].abandoned.is_set)


@pytest.mark.platforms("slack")
async def test_slack_streams_natively_and_a_crash_leaves_no_stream_open(world):
    ana = world.group().new_thread().admin("ana")
    stream, _ = await start_answer(world, ana, "Once upon", " a time.")
    assert stream.streaming
    await until(lambda: world.rows("SELECT ref FROM shown") == [(stream.ref,)])
    world.model.will(say("Long ago."))
    await world.crash_and_restart()
    await ana.sees("Long ago.")
    assert [(message.text, message.streaming) for message in ana.room.messages] == [("Long ago.", False)]


@pytest.mark.platforms("telegram", "slack")
async def test_a_rejected_native_stream_falls_back_to_edits(world):
    ana = world.admin() if world.platform.name == "telegram" else world.group().new_thread().admin("ana")
    world.platform.fail_next("stream", Fault.REFUSED)
    preview, gate = await start_answer(world, ana, "Once upon", " a time.")
    assert preview.text == "Once upon ▉"
    gate.open()
    assert await ana.sees("Once upon a time.") is preview


async def test_an_old_preview_is_replaced_by_a_new_message(world, ana):
    world.configure(streaming={"fresh_final_after_seconds": 0.001})
    preview, gate = await start_answer(world, ana, "Once upon", " a time.")
    gate.open()
    assert await ana.sees("Once upon a time.") is not preview
    await world.settled()
    assert ana.room.texts == ["Once upon a time."]


@pytest.mark.parametrize("fault", [Fault.THROTTLED, Fault.UNAVAILABLE, Fault.LOST_RESPONSE, Fault.REFUSED])
async def test_a_failed_last_edit_leaves_the_whole_answer_once(world, ana, fault):
    world.configure(streaming={"edit_interval": 60})
    _, gate = await start_answer(world, ana, "Once upon", " **a** time.")
    world.platform.fail_next("edit", fault)
    gate.open()
    await ana.sees("Once upon a time.")
    await world.settled()
    assert ana.room.texts == ["Once upon a time."]


async def test_a_rate_limited_edit_in_mid_answer_leaves_no_fragment_and_no_second_copy(world, ana):
    words = [f"word{number} " for number in range(400)]
    world.model.will(say(*words[:10], first := Gate(), *words[10:200], second := Gate(), *words[200:]))
    await ana.says("go")
    await ana.sees("word9", unfinished=True)
    world.platform.fail_next("edit", Fault.THROTTLED)
    first.open()
    await until(lambda: not world.platform.faults["edit"])
    second.open()
    await ana.sees("word399")
    await world.settled()
    assert " ".join(ana.room.texts) == "".join(words).strip()


@pytest.mark.platforms("telegram", "discord")  # on Slack, a 429 blocks edits in every chat
async def test_a_rate_limited_chat_waits_while_others_carry_on(world, ana):
    world.platform.throttle_seconds = 600
    world.configure(streaming={"edit_interval": 60})
    preview, gate = await start_answer(world, ana, "Once upon", " a time.")
    world.platform.fail_next("edit", Fault.THROTTLED)
    gate.open()
    await until(lambda: not world.platform.faults["edit"])
    assert (await world.member().asks("hello")).text == "OK."
    assert preview.frames == ["Once upon ▉"]


async def test_an_answer_outlives_the_deletion_of_its_preview(world, ana):
    preview, gate = await start_answer(world, ana, "Once upon", " a time.")
    await world.services.adapters[world.platform.name].delete(address(world, ana), preview.ref)
    gate.open()
    await ana.sees("Once upon a time.")


@only_telegram
@pytest.mark.parametrize("text", ["go", "/whoami"])
async def test_a_send_that_certainly_failed_is_retried_without_a_repeat_notice(world, ana, text):
    await world.start()
    adapter = world.services.adapters["telegram"]

    async def fail_once(*_, **__):
        del adapter.send
        raise NotSent("connection refused")

    adapter.send = fail_once
    world.configure(streaming={"enabled": False})
    assert "repeat" not in (await ana.asks(text)).text
    assert "send" not in vars(adapter)


@only_telegram
async def test_a_rate_limit_pause_survives_a_crash_and_waiting_messages_do_not_count_as_sent(world, ana):
    await world.start()
    world.platform.throttle_seconds = 600
    world.platform.fail_next("send", Fault.THROTTLED)
    await ana.says("/whoami")
    await until(lambda: world.services.get(Sender).rate_limited_counts()["telegram"])
    await world.crash_and_restart()
    await world.member().asks("hello")
    assert len(world.rows("SELECT 1 FROM outbox WHERE slot LIKE 'once:%'")) == 1
    await until(lambda: not world.rows("SELECT 1 FROM shown WHERE ref IS NULL"))
    assert world.services.get(Sender).rate_limited_counts()["telegram"] == 0


async def test_a_send_that_may_have_arrived_is_not_repeated_without_a_notice(world, ana):
    world.configure(streaming={"enabled": False})
    await world.start()
    world.platform.fail_next("send", Fault.LOST_RESPONSE)
    await ana.asks("go")
    await world.settled()
    marked = ["(may be a repeat)\nOK."] if world.platform.name == "telegram" else []
    assert ana.room.texts == ["OK.", *marked]


@pytest.mark.platforms("slack")
async def test_a_send_that_arrived_in_the_middle_of_an_outage_is_found(world, ana):
    world.configure(streaming={"enabled": False})
    await world.start()
    adapter = world.services.adapters["slack"]
    send = adapter.send

    async def arrive_on_the_second_try(*arguments, **options):
        await send(*arguments, **options)
        del adapter.send
        raise MaybeSent("Bad Gateway")

    adapter.send = arrive_on_the_second_try
    world.platform.fail_next("send", Fault.UNAVAILABLE)
    await ana.asks("go")
    await world.settled()
    assert ana.room.texts == ["OK."]


async def test_a_file_that_may_have_arrived_is_not_repeated_without_a_notice(world, ana):
    await result_of(ana, "write_file", path="report.txt", content="figures")
    adapter = world.services.adapters[world.platform.name]
    upload = adapter.upload

    async def lose_the_response(*arguments, **options):
        del adapter.upload
        await upload(*arguments, **options)
        raise MaybeSent("the connection broke")

    adapter.upload = lose_the_response
    await result_of(ana, "send_file", path="report.txt")
    await world.settled()
    copies = sum(bool(message.files) for message in ana.room.messages)
    notices = ana.room.texts.count("report.txt may have been sent more than once.")
    assert (copies, notices) == ((1, 0) if adapter.limits.dedup_seconds else (2, 1))


@only_telegram
async def test_an_answer_that_markdown_would_show_as_nothing_is_shown(world, ana):
    picture = "https://example.com/a.png"
    for answer in ("[Answer]: 42", "```It is 42", "#", f"![]({picture})"):
        world.model.will(say(answer))
        await ana.asks("go")
    await world.settled()
    assert ana.room.texts == ["[Answer]: 42", "```It is 42", "#", picture]


@only_telegram
async def test_stop_cancels_the_model_request_even_while_a_timeout_is_expiring(world, ana, monkeypatch):
    expiring = Gate()

    async def time_out_slowly(*_):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0):
                try:
                    await asyncio.Future()
                finally:
                    await expiring.hold()

    monkeypatch.setattr("core.models.http_stream.HttpStream._read", time_out_slowly)
    world.model.will(say("Once", Gate()))
    await ana.says("go")
    await expiring.reached()
    await ana.says("/stop")
    await ana.sees("Stopped")
    expiring.open()
    await until(world.model.requests[0].abandoned.is_set)


async def test_rejected_markup_goes_out_plain_once(world, ana):
    world.configure(streaming={"enabled": False})
    await world.start()
    world.platform.fail_next("send", Fault.REFUSED)
    world.model.will(say("See `this` [page](https://example.com/a)."))
    answer = await ana.asks("go")
    await world.settled()
    assert (ana.room.texts, answer.code) == (["See this page (https://example.com/a)."], "")


@pytest.mark.parametrize(
    ("source", "as_code"),
    [
        pytest.param("😀" * 2100, False, id="emoji"),
        pytest.param("w" * 5000, False, id="one word"),
        pytest.param("".join(f"x{line} = a_b * 2 < 3\n" for line in range(500)), True, id="code"),
    ],
)
async def test_a_long_answer_is_split_without_loss(world, ana, source, as_code):
    text = f"```{'y' * 1900}\n{source}```" if as_code else source
    world.model.will(say(*[chunk for at in range(0, len(text), 1500) for chunk in (text[at : at + 1500], 0.02)]))
    await ana.asks("go")
    await world.settled()
    shown = "".join(message.code if as_code else message.text for message in ana.room.messages)
    assert re.sub(r"\s", "", shown) == re.sub(r"\s", "", source)


async def test_tables_and_symbols_are_shown_as_meant_and_ping_nobody(world, ana):
    table = "| a | 名前 | c |\n|---|---|---|\n| 1 | 2 | 3 |\n\n"
    world.model.will(say(table, "my_var_name, a < b && c, _so_ @everyone @here <@&123> <!channel>"))
    answer = await ana.asks("go")
    assert "a | 名前 | c\n- | ---- | -\n1 | 2    | 3" in answer.code
    assert "my_var_name, a < b && c, so " in answer.text
    assert answer.pings == []


@only_telegram
@pytest.mark.parametrize(
    ("mode", "quoting"), [("off", [False, False]), ("first", [True, False]), ("all", [True, True])]
)
async def test_reply_to_mode_says_which_parts_quote_the_question(world, ana, mode, quoting):
    world.configure_platform(reply_to_mode=mode)
    world.model.will(say("word " * 1000))
    question = await ana.says("go")
    await ana.sees("word")
    await world.settled()
    assert [message.reply_to == question for message in ana.room.messages] == quoting


@pytest.mark.abilities("many messages")
async def test_ten_answers_at_once_in_a_group_cause_no_429(world):
    ops = world.group()
    people = [ops.member(f"user{number}") for number in range(10)]
    world.model.always(lambda request: say("About ", 0.02, re.findall(r"topic\d", request.last)[-1], 0.02, "."))
    for number, person in enumerate(people):
        await person.says(f"@talaria topic{number}")
    await until(lambda: sorted(ops.texts) == [f"About topic{number}." for number in range(10)])
    assert world.platform.violations == []


def address(world, person):
    return Address(world.platform.name, person.room.chat, direct=True)
