"""A real model on a real server. The model is tiny, so these test the protocols and not its answers."""

import json

import pytest
from yarl import URL

from core.base.http import ConnectionPool
from core.models.errors import ContextOverflow
from core.models.messages import Assistant, ToolCall, ToolResult
from gateway.setup import local_servers
from tests.outside import llama
from tests.world.model import call, say
from tests.world.model_rig import MODES, WEATHER, model_rig

pytestmark = [pytest.mark.outside, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama.serving(tmp_path_factory.mktemp("llama") / "server.log") as url:
        yield url


@pytest.mark.parametrize("mode", MODES)
async def test_each_wire_format_completes_a_tool_call(url, tmp_path, mode):
    async with model_rig(tmp_path) as rig:
        rig.configure(mode=mode, model={"base_url": url, "max_tokens": 60})
        history = [  # a model this small calls a tool only after an example
            "Get the weather in Oslo.",
            Assistant("", (ToolCall("c1", "weather", '{"city": "Oslo"}'),)),
            ToolResult("c1", "weather", "snowy"),
            Assistant("It is snowy."),
            "Get the weather in Lima.",
        ]
        asked = await rig.ask(*history, tools=[WEATHER])
        assert [(call.name, json.loads(call.arguments)) for call in asked.calls] == [("weather", {"city": "Lima"})]
        answer = await rig.ask(*history, asked, ToolResult(asked.calls[0].id, "weather", "foggy"), tools=[WEATHER])
        print(f"{mode}: {answer.text!r} {answer.usage}")
        assert "foggy" in answer.text and answer.usage.cache_read > 0
        with pytest.raises(ContextOverflow):
            await rig.ask("word " * llama.WINDOW)


async def test_setup_finds_the_server_and_its_window(url):
    places = {"LLAMA_ARG_PORT": str(URL(url).port), "OLLAMA_HOST": f"{url}/nothing"}
    pool = ConnectionPool({})
    try:
        (server,) = await local_servers.find(pool, places)
        window = await local_servers.get_context_window(pool, server.base_url, server.models[0])
    finally:
        await pool.close()
    assert window == llama.WINDOW


@pytest.fixture
def long_timeout(monkeypatch):
    monkeypatch.setattr("tests.world.rig.PATIENCE_SECONDS", 300)


@pytest.mark.process
@pytest.mark.platforms("telegram")
async def test_a_real_model_answers_through_the_gateway(world, url, long_timeout):
    world.configure(model={"base_url": url, "default": "smollm2", "max_tokens": 60})
    answer = await world.member().asks("What is the capital of France?")
    print(f"It said: {answer.text!r}")
    assert "Paris" in answer.text


@pytest.mark.process
@pytest.mark.platforms("telegram")
async def test_a_real_model_runs_a_command_through_the_gateway(world, url, long_timeout):
    world.configure(providers={"llama": {"base_url": url, "model": "smollm2", "extra_body": {"max_tokens": 60}}})
    ana = world.admin()
    for word in ("red", "green"):  # the scripted model sets the examples
        world.model.will(call("terminal", command=f"echo {word}"), say(f"It printed {word}."))
        await ana.asks(f"Run the command: echo {word}")
    await ana.asks("/model --provider llama")
    answer = await ana.asks("Run the command: echo blue")
    print(f"It said: {answer.text!r}")
    (result,) = world.rows("SELECT body ->> 'text' FROM entries WHERE kind = 'result' ORDER BY id")[2:]
    assert result[0].startswith("blue") and "blue" in answer.text
