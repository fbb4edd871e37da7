"""What people see while a turn runs, and around its answer."""

import logging
import re

import pytest

from tests.world.model import Gate, call, calls, fail, say
from tests.world.platform import Fault
from tests.world.rig import until

telegram = pytest.mark.platforms("telegram")


def search(pattern):
    return call("search_files", pattern=pattern)


async def test_tool_calls_are_shown_in_one_message_above_the_answer(world):
    world.configure(display={"tool_progress": "all", "tool_preview_length": 12})
    ana = world.admin()
    world.model.will(search("apples and pears"), call("read_file", path="none.txt"), say(gate := Gate(), "Done."))
    await ana.says("go")
    await ana.sees("✗ read_file none.txt")
    gate.open()
    await ana.sees("Done.")
    await world.settled()
    assert ana.room.texts == ["› search_files apples and …\n✗ read_file none.txt", "Done."]


@telegram
@pytest.mark.parametrize(
    ("mode", "shown"),
    [
        ("new", ["› search_files apples"]),
        ("verbose", ['› search_files {"pattern": "apples"}\n✗ search_files {"pattern": "[redacted]"}']),
        ("log", []),
        ("off", []),
    ],
)
async def test_each_progress_mode_shows_the_right_calls_and_no_secret(world, mode, shown, caplog):
    caplog.set_level(logging.INFO, "core.chat")
    world.configure(display={"tool_progress": "all", "platforms": {"telegram": {"tool_progress": mode}}})
    ana = world.admin()
    world.model.will(search("apples"), search("scripted-model-key"), say("Done."))
    await ana.says("go")
    await ana.sees("Done.")
    await world.settled()
    assert ana.room.texts == [*shown, "Done."]
    assert ("calls search_files apples" in caplog.text) == (mode == "log")


@telegram
async def test_a_long_run_keeps_its_progress_to_one_message(world):
    world.configure(display={"tool_progress": "all"})
    ana = world.admin()
    world.model.will(calls(*(call("nonesuch", text=f"{number} {'x' * 60}") for number in range(100))), say("Done."))
    await ana.says("go")
    await ana.sees("Done.")
    await world.settled()
    progress, _ = ana.room.texts
    assert progress.startswith("Earlier calls: ") and "nonesuch 99" in progress


@pytest.mark.parametrize("ending", ["stop", "crash, then stop", "failure"])
async def test_a_run_that_does_not_finish_leaves_no_preview_behind(world, ending):
    world.configure(display={"tool_progress": "all"}, agent={"gateway_notify_interval": 0.1})
    ana = world.group().admin("ana")
    world.model.will(search("apples"), say("Half an answer", gate := Gate(), dropped=3))
    world.model.always(lambda _: fail(400, "No good.") if ending == "failure" else say(Gate()))
    await ana.says("@talaria go")
    for text in ("search_files", "Half an answe", "Still working"):
        await ana.sees(text, unfinished=True)
    if ending == "crash, then stop":
        await world.crash_and_restart()
    if ending == "failure":
        gate.open()
    else:
        await ana.says("/stop")
    last = await ana.sees("No good." if ending == "failure" else "Stopped.")
    await world.settled()
    assert ana.room.texts == [last.text]


@telegram
@pytest.mark.parametrize("kept", [True, False])
async def test_interim_messages_between_tool_calls_stay_unless_turned_off(world, kept):
    world.configure(display={"interim_assistant_messages": kept})
    ana = world.group().admin("ana")
    world.model.will(calls(say("Let me look.", gate := Gate()), search("apples")), say("Done."))
    await ana.says("@talaria go")
    await ana.sees("Let me look", unfinished=True)
    gate.open()
    await ana.sees("Done.")
    await world.settled()
    assert ana.room.texts == (["Let me look.", "Done."] if kept else ["Done."])


async def test_reasoning_is_shown_to_whoever_asked_for_it_even_in_a_new_session(world):
    world.model.always(lambda _: say("Four.", reasoning="Two and two."))
    ana, ben = world.admin(), world.member()
    await ana.asks("/reasoning show")
    await ana.asks("/new --yes")
    assert "high" in (await ana.asks("/reasoning HIGH")).text
    assert re.fullmatch(r"Two and two\.\s+Four\.", (await ana.asks("2+2?")).text)
    assert world.model.requests[-1].body["reasoning_effort"] == "high"
    assert "Only an admin" in (await ben.asks("/reasoning show --global")).text
    assert (await ben.asks("2+2?")).text == "Four."


@telegram
async def test_the_footer_has_the_chosen_fields(world):
    fields = ["model", "context_pct", "cwd", "duration", "tokens", "cost"]
    world.configure(display={"runtime_footer": {"fields": fields}}, model={"context_length": 100_000})
    world.configure(prices={"scripted": {"input": 1, "output": 10}})
    ana = world.admin()
    await ana.asks("/footer on --global")
    world.model.will(say(calls=search("x").calls, tokens=(9000, 1000)), say("Done.", tokens=(24_000, 1000)))
    footer = (await ana.asks("go")).text.splitlines()[-1]
    assert re.fullmatch(r"scripted · 25% · ~/home/workspaces/people/\S+ · [\d.]+ s · 35,000 tokens · \$0\.0530", footer)
    assert "off" in (await ana.asks("/footer")).text
    assert (await ana.asks("again")).text == "OK."
    assert "tokens" in (await world.member().asks("hello")).text


@telegram
async def test_a_write_that_failed_is_named_under_the_answer(world):
    ana = world.admin()
    world.model.will(
        call("patch", path="a.txt", old_string="x", new_string="y"),
        call("patch", path="b.txt", old_string="x", new_string="y"),
        call("write_file", path="./a.txt", content="y"),
        say("I changed both."),
    )
    assert (await ana.asks("go")).text.endswith("failed: b.txt")
    assert (await ana.asks("thanks")).text == "OK."


@telegram
async def test_verbose_needs_its_setting_and_acts_on_the_running_turn(world):
    ana = world.admin()
    assert "tool_progress_command" in (await ana.asks("/verbose")).text
    world.configure(display={"tool_progress_command": True})
    world.model.will(say(first := Gate(), calls=search("apples").calls), say(Gate()))
    await ana.says("go")
    await first.reached()
    assert (await ana.asks("/verbose")).text == "Tool progress: new"
    assert "are queued until it ends" in (await ana.asks("/busy queue")).text
    first.open()
    await ana.sees("search_files apples")
    assert "Queued" in (await ana.asks("and then")).text


async def test_a_message_is_marked_as_seen_and_then_as_done_or_failed(world):
    world.configure_platform(reactions=True)
    ana, reactions = world.admin(), world.platform.reactions
    world.model.will(say(gate := Gate(), "Done."), fail(400))
    first = await ana.says("go")
    seen = list(await until(lambda: reactions[first]))
    gate.open()
    done = await until(lambda: len(reactions[first]) == 1 and reactions[first] != seen and reactions[first])
    second = await ana.says("again")
    await until(lambda: len(reactions[second]) == 1 and reactions[second] not in (seen, done))


async def test_everything_that_a_turn_posts_stays_in_its_thread(world):
    thread = world.group().new_thread()
    ana, limit = thread.admin("ana"), {"telegram": 4096, "discord": 2000, "slack": 12_000}[world.platform.name]
    ana.workspace.mkdir(parents=True)
    (ana.workspace / "report.txt").write_text("figures")
    world.model.will(
        say(gate := Gate(), calls=call("terminal", command="rm -rf ~/build").calls),
        call("send_file", path="report.txt"),
        say("word " * (limit // 2), "The end."),
    )
    await ana.says("@talaria go")
    assert set(await until(lambda: world.platform.typing)) == {(thread.chat, thread.thread)}
    gate.open()
    await ana.presses(await ana.sees("rm -rf", buttons=["Deny"]), "Deny")
    await ana.sees("The end.")
    await world.settled()
    assert world.platform.messages == thread.messages
    assert sum("word" in text for text in thread.texts) >= 3
    assert [each.files for each in thread.messages if each.files] == [{"report.txt": b"figures"}]


@telegram
async def test_an_answer_that_hit_the_output_limit_says_so(world):
    world.model.will(say("It begins", cut_short=True))
    assert (await world.admin().asks("go")).text == "It begins\n\n(cut off at the model's output limit)"


@telegram
async def test_a_stopped_mixtures_panel_says_how_it_ended(world):
    model = {"provider": "custom", "model": "scripted"}
    world.configure(moa={"presets": {"default": {"reference_models": [model], "aggregator": model}}})
    ana = world.admin()
    world.model.will(say("An idea", Gate()))
    await ana.says("/moa what now?")
    panel = await ana.sees("writing")
    await ana.says("/stop")
    assert (await ana.sees("cut short")).ref == panel.ref


@telegram
async def test_typing_and_the_note_of_failed_writes_can_be_turned_off(world, monkeypatch):
    monkeypatch.setattr("core.delivery.sender.TYPING_DELAY_SECONDS", 0)
    world.configure(display={"file_mutation_verifier": False})
    world.configure_platform(typing_indicator=False)
    world.model.will(call("patch", path="missing", old_string="a", new_string="b"), say("Patched."))
    assert (await world.admin().asks("fix it")).text == "Patched."
    assert not world.platform.typing


@pytest.mark.platforms("discord")
async def test_a_final_reaction_that_is_rate_limited_is_sent_again(world):
    world.configure_platform(reactions=True)
    world.model.will(say(gate := Gate(), "Done."))
    question, reactions = await world.admin().says("go"), world.platform.reactions
    await until(lambda: reactions[question] == ["👀"])
    world.platform.throttle_seconds = 0.01
    world.platform.fail_next("react", Fault.THROTTLED)
    gate.open()
    await until(lambda: reactions[question] == ["✅"])


@pytest.mark.platforms("slack")
async def test_the_working_sign_is_cleared_when_the_turn_ends(world):
    world.model.will(say(gate := Gate(), "Done."))
    await world.group().new_thread().admin("ana").says("@talaria hi")
    await until(lambda: any(world.platform.statuses.values()))
    gate.open()
    await until(lambda: not any(world.platform.statuses.values()))
