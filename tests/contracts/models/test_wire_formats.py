"""The contract of each wire format, run against the scripted model and against the third-party llmock server."""

import gzip
import json
import socket
import threading
import time

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from core.models.errors import ContextOverflow, ModelError, ModelUnavailable
from core.models.messages import ToolResult, User
from core.models.model import TextDelta
from tests.world.model import call, calls, fail, overflow, say
from tests.world.model_rig import WEATHER


class Scripted:
    def __init__(self, rig):
        self._model = rig.model

    def says(self, text):
        self._model.will(say(*(text[at : at + 5] for at in range(0, len(text), 5))))

    def calls(self, *cities):
        self._model.will(calls(*(call("weather", city=city) for city in cities)))

    def fails(self, status):
        self._model.will(fail(status))

    def breaks_off(self):
        self._model.will(say("Half ", "an ", "answer", dropped=3))

    def overflows(self):
        self._model.will(overflow())


class Llmock:
    def __init__(self, url):
        self._url = url

    def _will(self, *behaviours):
        self.client.post(f"{self._url}/_llmock/scenario", json={"behaviors": behaviours}).raise_for_status()

    def says(self, text):
        self._will({"type": "reply", "text": text})

    def calls(self, *cities):
        self._will({"type": "reply", "tool_calls": [{"name": "weather", "arguments": {"city": c}} for c in cities]})

    def fails(self, status):
        self._will({"type": "fail", "status": status, "retry_after": 0})

    def breaks_off(self):
        self._will({"type": "reply", "text": "Half an answer and more"})
        self._will({"type": "stream_fault", "kind": "truncate", "after_chunks": 3})

    def overflows(self):
        """Nothing to script: llmock's context window is already smaller than the test's prompt."""


@pytest.fixture(scope="module")
def llmock():
    import uvicorn
    from llmock.main import create_app
    from starlette.responses import PlainTextResponse

    async def posts_only(scope, receive, send):
        """llmock would spend a scripted reply on the question about the context window."""
        await (PlainTextResponse("", 404) if scope.get("method") == "GET" else app)(scope, receive, send)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LLMOCK_CONTEXT_WINDOW", "1000")
        app = create_app()
        server = uvicorn.Server(uvicorn.Config(posts_only, log_config=None, loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listener, httpx.Client(trust_env=False, verify=False) as client:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        mock = Llmock(f"http://127.0.0.1:{listener.getsockname()[1]}")
        mock.client = client
        yield mock
        server.should_exit = True
        thread.join()


@pytest.fixture(params=["scripted", "llmock"])
def server(request, rig, mode):
    if request.param == "scripted":
        return Scripted(rig)
    mock = request.getfixturevalue("llmock")
    mock.client.post(f"{mock._url}/_llmock/reset").raise_for_status()
    rig.configure(mode=mode, model={"base_url": mock._url + ("/anthropic" if mode == "anthropic_messages" else "/v1")})
    return mock


async def test_text_streams_and_is_counted(rig, server):
    text = "Grüße, 世界 🎉 and a line\u2028separator inside."
    server.says(text)
    answer = await rig.ask()
    assert answer.text == rig.shown.strip() == text
    assert sum(isinstance(delta, TextDelta) for delta in rig.deltas) > 1
    assert answer.usage.input > 0 and answer.usage.output > 0
    assert (await rig.spent()).tokens == answer.usage.input + answer.usage.output


async def test_parallel_calls_are_made_and_their_results_taken(rig, server):
    server.calls("Oslo", "Lima")
    asked = await rig.ask("Weather?", tools=[WEATHER])
    assert [json.loads(one.arguments) for one in asked.calls] == [{"city": "Oslo"}, {"city": "Lima"}]
    server.says("Cold, then warm.")
    results = [ToolResult(one.id, one.name, "fine") for one in asked.calls]
    assert (await rig.ask("Weather?", asked, *results, tools=[WEATHER])).text == "Cold, then warm."


async def test_a_rate_limit_and_a_server_error_are_retried(rig, server):
    server.fails(429)
    server.fails(503)
    server.says("At last.")
    assert (await rig.ask()).text == "At last."


async def test_a_bad_request_is_not_retried(rig, server):
    server.fails(400)
    server.says("Never asked for.")
    with pytest.raises(ModelError, match="refused the request") as raised:
        await rig.ask()
    assert not isinstance(raised.value, ModelUnavailable)


async def test_a_stream_that_breaks_off_is_an_error(rig, server):
    rig.services.profiles.edit("default", {"agent.api_max_retries": 1})
    server.breaks_off()
    with pytest.raises(ModelUnavailable, match="ended before it was complete"):
        await rig.ask()


async def test_an_overflow_is_recognised(rig, server):
    server.overflows()
    with pytest.raises(ContextOverflow):
        await rig.ask(User("word " * 3000))


async def test_a_compressed_stream_is_read(rig):
    async def answer(_):
        event = {"choices": [{"delta": {"content": "Packed."}, "finish_reason": "stop"}]}
        body = gzip.compress(f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n".encode())
        return web.Response(body=body, content_type="text/event-stream", headers={"Content-Encoding": "gzip"})

    application = web.Application()
    application.router.add_post("/chat/completions", answer)
    async with TestServer(application) as server:
        rig.configure(model={"base_url": str(server.make_url(""))})
        assert (await rig.ask()).text == "Packed."
