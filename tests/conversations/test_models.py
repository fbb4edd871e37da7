import pytest

from tests.world.model import Gate, call, calls, fail, raw_call, say

on_telegram = pytest.mark.platforms("telegram")


@pytest.fixture(autouse=True)
def garage(world):
    world.configure(providers={"garage": {"base_url": world.model.config()["base_url"], "models": ["small", "large"]}})
    world.model.always(lambda request: say(f"I am {request.model}.", tokens=(90, 10)))


async def test_the_picker_switches_one_session(world):
    world.configure(
        providers={"garage": {"models": [f"a-very-long-name-{'x' * 60}-{n}" for n in range(9)] + ["zippy"]}}
    )
    ana, ben = world.admin("ana"), world.admin("ben")
    await ana.says("/model")
    await ana.presses(await ana.sees("custom:scripted", buttons=["custom", "garage"]), "garage")
    await ana.presses(await ana.sees(buttons=["zippy"]), "zippy")
    await ana.sees("now uses garage:zippy")
    assert (await ana.asks("who?")).text == "I am zippy."
    assert (await ben.asks("who?")).text == "I am scripted."


@on_telegram
async def test_only_an_admin_names_any_model_or_saves_one(world):
    ana, ben = world.admin(), world.member()
    assert list((await ben.asks("/model")).buttons) == ["scripted"]
    for line in ("/model large", "/model anything", "/model scripted --global"):
        assert "Only an admin" in (await ben.asks(line)).text
    assert "XAI_API_KEY" in (await ana.asks("/model grok --provider xai")).text

    await ana.asks("/model large --global")
    assert (await ben.asks("who?")).text == "I am large."
    await ana.asks("/model custom:other")
    assert (await ana.asks("who?")).text == "I am other."
    await ana.asks("/model default")
    assert (await ana.asks("who?")).text == "I am large."


@on_telegram
async def test_a_failure_is_reported_and_the_next_turn_works(world):
    ana = world.admin()
    world.configure(agent={"api_max_retries": 1})
    world.model.will(calls(call("write_file", path="made", content="x"), dropped=4), fail(200, "Bad <b>schema</b>."))
    assert "ended before it was complete" in (await ana.asks("one")).text
    assert "Bad <b>schema</b>." in (await ana.asks("two")).text
    world.model.will(raw_call("write_file", '{"path": "made'))
    assert (await ana.asks("three")).text == "I am scripted."
    assert "JSON" in world.model.requests[-1].last and not list(world.home.rglob("made"))


async def test_reasoning_is_never_shown_and_is_sent_back_after_a_restart(world):
    ana, gate = world.admin(), Gate()
    thinking = say(
        "<thi", "nk>a plan</th", "ink>Hello there,\n\n", gate, "<thead> is a tag.\n<think>a plan with no end"
    )
    world.model.will(calls(call("read_file", path="notes"), reasoning="a plan"), thinking)
    await ana.says("hi")
    assert (await ana.sees("Hello", unfinished=True)).text.startswith("Hello")
    gate.open()
    assert (await ana.sees("is a tag.")).text == "Hello there,\n\n<thead> is a tag."
    assert not any("plan" in frame for message in ana.room.messages for frame in message.frames)
    await world.restart()
    await ana.asks("again")
    assert b'"reasoning_content":"a plan"' in world.model.requests[-1].raw


@on_telegram
async def test_a_loop_stops_at_the_budget_with_one_notice(world):
    ana, ben = world.admin(), world.member()
    world.configure(budgets={"per_user_daily": {"tokens": 300_000}})
    world.model.always(lambda request: calls(call("read_file", path="notes"), tokens=(99_990, 10)))
    assert "budgets.per_user_daily" in (await ana.asks("loop")).text
    await world.settled()
    assert len(ana.room.texts) == 1 and len(world.model.requests) == 2
    assert "200,000 of 300,000 tokens" in (await ana.asks("/usage")).text
    assert "200,000 tokens" in (await ana.asks("/insights")).text
    assert "no model calls" in (await ben.asks("/insights 7")).text


@on_telegram
async def test_a_spent_daily_budget_is_temporary_but_a_spent_run_budget_fails_the_run(world):
    ana = world.admin()
    for budgets in ({"daily": {"tokens": 1}}, {"per_run": {"tokens": 1}}):
        world.configure(budgets=budgets)
        await ana.asks("hi")
    assert world.rows("SELECT ending FROM runs ORDER BY id") == [("unavailable",), ("failed",)]


@on_telegram
async def test_a_retired_model_is_replaced_by_the_command_that_the_error_offers(world):
    world.configure(model={"default": "glm-5.2"}, agent={"reasoning_effort": "medium"})
    world.model.service.models = {"glm-5.3": 0}
    ana = world.admin()
    assert "/model custom:glm-5.3 --global" in (await ana.asks("hi")).text
    await ana.asks("/model custom:glm-5.3 --global")
    assert "nearest level that it has: high" in (await ana.asks("/reasoning")).text
    assert (await ana.asks("hi")).text == "I am glm-5.3."


@on_telegram
async def test_a_conversation_is_compressed_before_ollama_would_cut_it(world):
    world.model.service.ollama_window = 8192
    ana = world.admin()
    for number in range(10):
        assert (await ana.asks(f"{number} " + "word " * 750)).text == "I am scripted."
    assert max(len(request.raw) for request in world.model.requests) // 4 < 8192
