import asyncio
import json

import pytest

from core.base.text import plain_text
from core.models.answer_builder import AnswerBuilder
from core.models.errors import ModelError, OverBudget
from core.models.factory import ModelFactory
from core.models.messages import Assistant, Image, ToolCall, ToolResult, User
from core.models.model import Panel, Payer
from core.platforms.audience import Audience
from core.sessions import sessions
from tests.world.model import Gate, fail, say
from tests.world.model_rig import WEATHER
from tests.world.rig import until

DEEP = {"model": "deep", "provider": "moa"}


def model_config(model):
    return {"provider": "custom", "model": model}


def preset(references="abc", **more):
    return {
        "reference_models": [model_config(name) for name in references],
        "aggregator": model_config("writer"),
        **more,
    }


def step(number, result="Sunny."):
    return Assistant("", (ToolCall(f"c{number}", "weather", "{}"),)), ToolResult(f"c{number}", "weather", result)


def requests_to(rig, *models):
    return [request for request in rig.model.requests if request.model in models]


def final_panel(rig):
    return next(delta for delta in rig.deltas if isinstance(delta, Panel) and delta.final)


async def panel_shows(rig, *states):
    def shown():
        panels = [delta for delta in rig.deltas if isinstance(delta, Panel)]
        return plain_text(panels[-1].post.text) if panels else ""

    await until(lambda: all(shown().count(state) >= states.count(state) for state in states))


@pytest.fixture
async def payer(rig):
    rig.model.always(lambda request: say(f"Words of {request.model}.", tokens=(100, 10)))
    return Payer(
        "ana", await rig.services.db.write(lambda tx: sessions.create(tx, "ana", Audience.person("ana"))), run=1
    )


async def test_references_run_together_on_the_conversation_alone(rig, payer):
    prices = {"a": {"input": 100, "output": 0}, "writer": {"input": 1000, "output": 0}}
    rig.configure(moa={"presets": {"deep": preset(reference_max_tokens=600)}}, prices=prices)
    gate = Gate()
    rig.model.will(*[lambda request: say(gate, f"Words of {request.model}.", tokens=(100, 10))] * 3)
    history = (User("Look", (Image("gone", "image/png"),)), *step(0, "A private result."), Assistant("Fine."), "And?")
    asking = asyncio.create_task(rig.ask(*history, payer=payer, choice=DEEP, system="A memory.", tools=[WEATHER]))
    await gate.reached(3)
    gate.open()
    assert (await asking).text == rig.shown == "Words of writer."

    for request in requests_to(rig, *"abc"):
        assert (request.body["max_tokens"], request.tools, request.last) == (600, [], "And?")
        assert "[An image.]" in request.text and "private" not in request.text and "memory" not in request.text
    (writer,) = requests_to(rig, "writer")
    assert (writer.system, writer.tools, "max_tokens" in writer.body) == ("A memory.", ["weather"], False)
    assert writer.last.startswith("And?") and writer.last.index("of a.") < writer.last.index("of b.")
    assert "$0.0100" in plain_text(final_panel(rig).post.text) and len(final_panel(rig).post.buttons[0]) == 3
    spent = await rig.spent(session=payer.session)
    assert (spent.calls, spent.tokens, spent.cost) == (4, 440, "$0.1100+")


async def test_advice_is_reused_through_a_turn_even_after_a_restart(rig, payer, mode):
    rig.configure(mode=mode, moa={"presets": {"deep": preset()}})
    history = ["Go"]
    for number in range(10):
        await rig.ask(*history, payer=payer, choice=DEEP, tools=[WEATHER])
        history += step(number)
        if number == 4:
            await rig.restart()
    first, *later = requests_to(rig, "writer")
    assert len(requests_to(rig, *"abc")) == 3 and "older than the tool results" not in first.text
    assert all("older than the tool results" in each.last and each.text.count("Words of a.") == 1 for each in later)


async def test_only_a_persons_next_message_brings_new_advice(rig, payer):
    rig.configure(moa={"presets": {"deep": preset("a")}})
    summary, note = User("", preface="A summary."), User("", preface="Sum up now.")
    await rig.ask("Before", Assistant("Done."), "Go", payer=payer, choice=DEEP)
    await rig.ask(summary, "Go", *step(0), payer=payer, choice=DEEP)
    await rig.ask(summary, "Go", *step(0), note, payer=payer, choice=DEEP)
    assert len(requests_to(rig, "a")) == 1 and "older than the tool results" in requests_to(rig, "writer")[-1].last
    await rig.ask(summary, "Go", *step(0), "No, go left", payer=payer, choice=DEEP)
    await rig.ask(User("Go", preface="Another subagent's context."), payer=payer, choice=DEEP)
    assert len(requests_to(rig, "a")) == 3


async def test_per_iteration_shows_this_turns_tools_truncated_in_the_middle(rig, payer):
    rig.configure(moa={"presets": {"deep": preset("a", fanout="per_iteration")}})
    await rig.ask("Go", payer=payer, choice=DEEP)
    await rig.ask("Go", *step(0, f"start{'.' * 3000}middle{'.' * 3000}end"), payer=payer, choice=DEEP)
    text = requests_to(rig, "a")[1].text
    assert "Result of weather: start" in text and "end]" in text and "middle" not in text


async def test_a_failed_and_a_slow_reference_do_not_stop_the_answer(rig, payer, skip_ahead):
    rig.configure(moa={"presets": {"deep": preset()}})
    rig.model.will(fail(400, "No such model."), when=lambda request: request.model == "b")
    rig.model.will(say("So far", Gate()), when=lambda request: request.model == "c")
    asking = asyncio.create_task(rig.ask(payer=payer, choice=DEEP))
    await panel_shows(rig, "answered", "failed", "writing")
    skip_ahead(20)
    await until(asking.done)
    assert asking.result().text == "Words of writer."
    assert "cut short:\nSo far" in requests_to(rig, "writer")[0].last
    _, first, second, third = plain_text(final_panel(rig).post.text).splitlines()
    assert "answered" in first and "No such model." in second and "cut short" in third
    await requests_to(rig, "c")[0].abandoned.wait()


@pytest.mark.parametrize("silent", ["b", "ab"])
async def test_silent_references_are_dropped_even_if_none_has_answered(rig, payer, skip_ahead, silent):
    rig.configure(moa={"presets": {"deep": preset("ab")}})
    rig.model.will(*[say(gate := Gate())] * len(silent), when=lambda request: request.model in silent)
    rig.model.will(fail(400, "No such model."), when=lambda request: request.model == "a")
    asking = asyncio.create_task(rig.ask(payer=payer, choice=DEEP))
    await gate.reached(len(silent))
    skip_ahead(60)
    await until(asking.done)
    assert asking.result().text == "Words of writer."


async def test_a_reference_that_thinks_unseen_is_not_taken_for_silent(rig, payer, skip_ahead, monkeypatch):
    pings, report = [], AnswerBuilder.report_hidden_thinking
    monkeypatch.setattr(AnswerBuilder, "report_hidden_thinking", lambda builder: pings.append(report(builder)))
    rig.configure(mode="anthropic_messages", moa={"presets": {"deep": preset("a")}})
    gates = (Gate(), Gate(), Gate())
    rig.model.will(say("Deep advice.", reasoning="Hm.", hidden_thinking=gates))
    asking = asyncio.create_task(rig.ask(payer=payer, choice=DEEP))
    for count, gate in enumerate(gates):
        await gate.reached()
        await until(lambda count=count: len(pings) == count)
        skip_ahead(40)
        gate.open()
    await asking
    assert "Deep advice." in requests_to(rig, "writer")[0].text


async def test_the_aggregator_answers_alone_if_every_reference_fails(rig, payer, skip_ahead):
    deep = preset("ab") | {
        "reference_models": [model_config("a"), model_config("b"), {"provider": "xai", "model": "keyless"}]
    }
    rig.configure(moa={"presets": {"deep": deep}}, auxiliary={"moa_reference": {"timeout": 30}})
    rig.model.will(*[fail(503)] * 3, when=lambda request: request.model == "a")
    rig.model.will(say(Gate()), when=lambda request: request.model == "b")
    asking = asyncio.create_task(rig.ask("hi", payer=payer, choice=DEEP))
    await panel_shows(rig, "failed:", "XAI_API_KEY")
    skip_ahead(30)
    assert (await asking).text == "Words of writer."
    assert requests_to(rig, "writer")[0].last == "hi"
    assert all(
        cause in plain_text(final_panel(rig).post.text) for cause in ("answers alone", "XAI_API_KEY", "did not answer")
    )


async def test_at_most_eight_references_run_in_parallel(rig, payer):
    rig.configure(moa={"presets": {"deep": preset("abcdefghij")}})
    gate = Gate()
    rig.model.always(lambda request: say(gate, "OK."))
    asking = asyncio.create_task(rig.ask(payer=payer, choice=DEEP))
    await gate.reached(8)
    await rig.services.db.run("SELECT 1")
    assert len(rig.model.requests) == 8
    gate.open()
    await asking
    assert len(rig.model.requests) == 11


async def test_references_are_under_the_budget_too(rig, payer):
    rig.configure(moa={"presets": {"deep": preset()}}, budgets={"daily": {"tokens": 0}})
    with pytest.raises(OverBudget):
        await rig.ask(payer=payer, choice=DEEP)
    assert not rig.model.requests


async def test_a_preset_as_the_default_model_and_a_disabled_one(rig, payer):
    own = {"mine": {"base_url": rig.base_url, "models": {"a": {"context_length": 100}, "w": {"context_length": 7000}}}}
    deep = {"reference_models": {"provider": "mine", "model": "a"}, "aggregator": {"provider": "mine", "model": "w"}}
    main = {"provider": "moa", "default": "deep", "base_url": "", "api_key": ""}
    rig.configure(model=main, providers=own, moa={"presets": {"deep": deep, "off": deep | {"enabled": False}}})
    await rig.ask("ancient " * 200, Assistant("Yes."), "Now?", payer=payer)
    await rig.ask(payer=payer, choice={"provider": "moa", "model": "off"})
    assert [request.model for request in rig.model.requests] == ["a", "w", "w"]
    assert "ancient" not in rig.model.requests[0].text and rig.choose().context_length == 7000
    assert rig.services.get(ModelFactory).auxiliary(rig.services.profile, "compression").choice.model == "w"
    assert "disabled" in await rig.cli("model off --provider moa", status=1)


async def test_traces_are_kept_where_asked_and_masked(rig, payer):
    rig.configure(moa={"save_traces": True, "presets": {"deep": preset("a"), "quiet": preset(save_traces=False)}})
    await rig.ask("My key is scripted-model-key", payer=payer, choice=DEEP)
    await rig.ask("My key is scripted-model-key", *step(0), payer=payer, choice=DEEP)
    await rig.ask(payer=payer, choice={"model": "quiet"})
    (line,) = (rig.home.path / "sessions" / f"{payer.session}.jsonl").read_text().splitlines()
    trace = json.loads(line)
    assert "scripted-model-key" not in line and trace["aggregator"]["output"] == "Words of writer."
    assert (trace["preset"], trace["references"][0]["usage"]["input_tokens"]) == ("deep", 100)


@pytest.mark.parametrize(
    ("broken", "key"),
    [
        ({"aggregator": None}, "aggregator.provider"),
        ({"aggregator": "gpt"}, "aggregator"),
        ({"reference_models": []}, "reference_models"),
        ({"reference_models": [model_config("a"), {"provider": "custom", "modle": "b"}]}, "reference_models.1.model"),
        ({"reference_models": [{"provider": "opnai", "model": "b"}]}, "reference_models.0.provider"),
        ({"aggregator": {"provider": "moa", "model": "deep"}}, "aggregator"),
        ({"fanout": "often"}, "fanout"),
    ],
)
async def test_a_mistyped_setting_is_named_and_breaks_only_its_preset(rig, broken, key):
    rig.configure(moa={"presets": {"deep": preset() | broken, "fine": preset()}})
    with pytest.raises(ModelError, match=f"moa.presets.deep.{key} is"):
        rig.choose(**DEEP)
    deep, fine = await rig.cli("moa list --json")
    assert key in deep["problem"] and fine["problem"] is None


async def test_presets_are_made_changed_and_deleted(rig):
    rig.configure(moa=preset("a", description="The old form"))
    await rig.cli("moa delete default", status=1)
    await rig.cli("moa configure new --reference custom:x", status=2)
    await rig.cli("moa configure new --reference custom:x --reference xai:y --aggregator custom:z")
    await rig.cli("moa configure --aggregator custom:other")
    old, new = await rig.cli("moa --json")
    assert (old["description"], old["aggregator"], old["default"]) == ("The old form", "custom:other", True)
    assert (new["reference_models"], new["lacking_credentials"]) == (["custom:x", "xai:y"], ["xai:y"])
    await rig.cli("moa delete nothing", status=1)
    await rig.cli("moa delete default")
    assert (await rig.cli("moa ls")).startswith("* new")


async def test_the_terminal_asks_for_the_models(rig, monkeypatch):
    answers = iter(["1", "custom:second", "", "1"])
    monkeypatch.setattr("gateway.tty.prompts.is_interactive", lambda: True)
    monkeypatch.setattr("builtins.input", lambda question: next(answers))
    made = await rig.cli("moa configure --json")
    assert (made["reference_models"], made["aggregator"]) == (["custom:scripted", "custom:second"], "custom:scripted")
