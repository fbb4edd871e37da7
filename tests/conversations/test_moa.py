import pytest

from core.models.mixture import Mixture
from tests.world.model import Gate, call, fail, say
from tests.world.people import Room
from tests.world.rig import until


def to_model(model):
    return lambda request: request.model == model


def models_called(world):
    return sorted(request.model for request in world.model.requests if request.model != "scripted")


@pytest.fixture(autouse=True)
def deep(world):
    first, second, writer = ({"provider": "custom", "model": name} for name in ("first", "second", "writer"))
    world.configure(
        moa={"presets": {"deep": {"reference_models": [first, second], "aggregator": writer}}},
        prices={name: {"input": 100, "output": 100} for name in ("first", "second", "writer")},
    )
    world.model.always(lambda request: say(f"Words of {request.model}.", tokens=(90, 10)))


async def test_moa_asks_the_references_together_and_streams_the_aggregator(world):
    ops = world.group()
    ana, ben = ops.member("ana"), ops.member("ben")
    advising, writing = Gate(), Gate()
    world.model.will(say(advising, "Take the **train**.", tokens=(90, 10)), when=to_model("first"))
    world.model.will(say(advising, "Fly."), when=to_model("second"))
    world.model.will(say("On balance, ", writing, "the train."), when=to_model("writer"))

    await ana.says("/moa list the best way to Oslo")
    await advising.reached(2)
    live = await ana.sees("custom:first", "waiting", unfinished=True)
    advising.open()
    await ana.sees("On balance,", unfinished=True)
    writing.open()
    await ana.sees("On balance, the train.")
    panel = await ana.sees("answered", "$0.0100", buttons=["Read 1", "Read 2"])
    assert panel.ref == live.ref and len(ops.texts) == 2

    await ben.presses(panel, "Read 1")
    await ben.sees("Take the train.")
    assert (await ana.asks("@talaria thanks")).text == "Words of scripted."
    assert "On balance" in world.model.requests[-1].text and "Fly." not in world.model.requests[-1].text


@pytest.mark.platforms("slack")
async def test_moa_works_in_a_thread_and_in_a_channel_that_the_bot_has_not_joined(world):
    lobby = Room(world, world.platform.add_group("lobby", joined=False))
    for room, line in ((lobby, "/moa which way?"), (world.group().new_thread(), "@talaria !moa which way?")):
        world.model.will(say(gate := Gate(), "Left."), when=to_model("first"))
        await (ana := room.member("ana")).says(line)
        await gate.reached()
        await until(lambda: not world.platform.unacknowledged)  # while the references are still at work
        gate.open()
        await ana.sees("Words of writer.")
        await ana.presses(await ana.sees("custom:first", buttons=["Read 2"]), "Read 2")
        await ana.sees("Words of second.")


@pytest.mark.platforms("telegram")
async def test_advice_given_in_private_cannot_be_opened_by_another(world):
    ana, ben = world.member("ana"), world.admin("ben")
    await ana.says("/moa a private matter")
    await ana.sees(buttons=["Read 1"])
    ((advice,),) = world.rows("SELECT id FROM advice")
    assert "another chat" in (await ben.asks(f"/moa-advice {advice} 1")).text
    await world.restart()
    await ana.says(f"/moa-advice {advice} 1")
    await ana.sees("Words of first.")


@pytest.mark.platforms("telegram")
async def test_a_crash_in_a_turn_with_tools_asks_no_reference_twice(world):
    ana, gate = world.admin(), Gate()
    world.model.will(fail(400, "No such model."), when=to_model("second"))
    world.model.will(call("read_file", path="notes"), say(gate), when=to_model("writer"))
    await ana.says("/moa what is in my notes?")
    await gate.reached()
    await ana.sees("failed", "No such model.", buttons=["Read 1"])
    await world.crash_and_restart()
    await ana.sees("Words of writer.")
    assert models_called(world) == ["first", "second", "writer", "writer", "writer"]


@pytest.mark.platforms("telegram")
async def test_stop_ends_the_references_and_their_panel(world):
    ana, gate = world.member(), Gate()
    world.model.will(say(gate), say(gate))
    await ana.says("/moa think hard")
    await gate.reached(2)
    await ana.says("/stop")
    await ana.sees("Stopped.")
    assert "waiting" not in (await ana.sees("cut short")).text
    for request in world.model.requests:
        await request.abandoned.wait()
    assert (await ana.asks("hello")).text == "Words of scripted."


@pytest.mark.platforms("telegram")
async def test_a_session_on_a_preset_counts_every_call(world):
    ben = world.member()
    assert "Presets: deep" in (await ben.asks("/moa")).text
    assert "moa:deep" in (await ben.asks("/model deep")).text
    await ben.says("which way?")
    await ben.sees("Words of writer.")
    usage = (await ben.asks("/usage")).text
    assert "This session: 300 tokens · 3 calls · $0.0300" in usage and "custom:second: 100 tokens" in usage


@pytest.mark.platforms("telegram")
async def test_a_crash_just_after_the_advice_is_stored_leaves_a_finished_panel(world, monkeypatch):
    store, gate, ana = Mixture._save_advice, Gate(), world.member()

    async def store_and_hang(*arguments):
        await store(*arguments)
        await gate.hold()

    monkeypatch.setattr(Mixture, "_save_advice", store_and_hang)
    await ana.says("/moa which way?")
    await gate.reached()
    await world.crash_and_restart()
    await ana.sees("Words of writer.")
    await ana.sees("answered", buttons=["Read 1", "Read 2"])
    assert models_called(world) == ["first", "second", "writer"]


@pytest.mark.platforms("telegram")
@pytest.mark.engines("sqlite")
async def test_a_preset_can_be_the_model_of_a_job_a_subagent_an_auxiliary_task_and_a_card(world, kanban):
    async def consults(*lines, until_seen):
        world.model.requests.clear()
        for line in lines:
            await ana.says(line)
        await ana.sees(until_seen)
        return models_called(world) == ["first", "second", "writer"]

    ana = world.admin()
    await ana.asks("/cron add every 1h --name check --model deep check the oven")
    assert await consults("/cron run check", until_seen="Job: check")

    world.configure(delegation={"model": "deep", "max_async_children": 0})
    world.model.will(call("delegate_task", goal="look"), say("The child is back."), when=to_model("scripted"))
    assert await consults("delegate it", until_seen="The child is back.")

    world.configure(auxiliary={"title_generation": {"enabled": True, "provider": "moa", "model": "deep"}})
    assert await consults("/title", until_seen="called Words of writer")

    world.configure(model={"provider": "moa", "default": "deep"}, providers={"custom": world.model.config()})
    world.model.will(call("kanban_complete", summary="Baked."), when=to_model("writer"))
    assert await consults("/kanban create Bake --assignee default", until_seen="Baked.")

    await world.settled()
    private, public = [(await each.asks("/insights")).text for each in (ana, world.group().admin("ana"))]
    assert all(name in private for name in ("ana (telegram:", "check (", "Bake (t_"))
    assert "no model calls" in public and "check" not in public and "Bake" not in public


@pytest.mark.platforms("telegram")
async def test_a_disabled_preset_is_not_taken_for_a_models_name(world):
    world.configure(moa={"presets": {"deep": {"enabled": False}}})
    for line in ("/model deep", "/moa which way?"):
        assert (await world.admin().asks(line)).text == "The preset deep is disabled."


@pytest.mark.platforms("telegram")
async def test_a_presets_temperatures_and_the_trace_folder_are_used(world, tmp_path):
    deep = {"reference_temperature": 0.9, "aggregator_temperature": 0.1}
    world.configure(moa={"presets": {"deep": deep}, "save_traces": True, "trace_dir": str(tmp_path / "traces")})
    await world.member().says("/moa which way?")
    await world.member().sees("Words of writer.")
    assert [request.body["temperature"] for request in world.model.requests] == [0.9, 0.9, 0.1]
    assert len(list(tmp_path.glob("traces/*.jsonl"))) == 1
