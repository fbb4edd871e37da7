"""A real model on a real server. It is tiny, so these test the protocols and not its wit."""

import json

import pytest

from core.models.messages import Assistant, ToolCall, ToolResult
from core.models.model import Overflow
from tests.outside import llama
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
        with pytest.raises(Overflow):
            await rig.ask("word " * llama.WINDOW)
