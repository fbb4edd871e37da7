"""Broken streams, retries, stalls and fallback."""

import asyncio
import socket

import pytest

from core.models.errors import ContextOverflow, ModelError, ModelUnavailable
from core.models.factory import ModelFactory
from core.models.messages import User
from core.models.model import ModelRequest, Payer
from core.models.provider_errors import ProviderError
from tests.world.model import Gate, call, calls, events, fail, say
from tests.world.model_rig import WEATHER
from tests.world.proxy import proxy_to
from tests.world.rig import until


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr("core.models.wrappers.INITIAL_BACKOFF_SECONDS", 0)


async def test_a_stream_that_ends_inside_a_call_is_retried(rig, mode):
    rig.model.will(calls(say("Stale "), call("weather", city="Oslo"), dropped=4), say("Fresh."))
    answer = await rig.ask(tools=[WEATHER])
    assert (answer.text, answer.calls, rig.shown) == ("Fresh.", (), "Fresh.")
    assert (await rig.spent()).calls == 2


@pytest.mark.parametrize("hangs_up", [False, True])
async def test_text_is_shown_as_it_arrives_and_a_hang_up_after_the_last_event_loses_none(rig, mode, hangs_up):
    rig.model.will(say("**", shown := Gate(), "First", gate := Gate(), " and", " last.", hangs_up=hangs_up))
    asking = asyncio.create_task(rig.ask())
    await until(lambda: rig.shown == "**")
    shown.open()
    await until(lambda: rig.shown == "**First")
    gate.open()
    await until(asking.done)
    assert asking.result().text == rig.shown == "**First and last."
    assert len(rig.model.requests) == 1


async def test_a_fast_stream_lets_other_tasks_run(rig):
    word = b'data: {"choices":[{"delta":{"content":"x"}}]}\n\n'
    rig.model.will(events(word * 5000, "[DONE]"))
    asking = asyncio.create_task(rig.ask())
    seen = longest_burst = 0
    while not asking.done():
        await asyncio.sleep(0)
        longest_burst = max(longest_burst, len(rig.deltas) - seen)
        seen = len(rig.deltas)
    assert asking.result().text == "x" * 5000
    assert longest_burst * len(word) < 20_000


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (events("[DONE]"), "empty answer"),
        (events(), "ended before it was complete"),
        (events("{not json"), "cannot be read"),
        (events(b"<html>Sign in to the Wi-Fi</html>"), "web page"),
        (events({"error": {"code": 502, "message": "Upstream died."}}), "Upstream died"),
        (fail(500, "On fire."), "On fire"),
        (fail(429, "Slow down."), "rate-limited: Slow down"),
    ],
)
async def test_retries_are_bounded_and_the_cause_is_reported(rig, reply, cause):
    rig.model.will(reply, reply, reply)
    with pytest.raises(ModelUnavailable, match=cause):
        await rig.ask()
    assert len(rig.model.requests) == 3
    assert (await rig.ask()).text == "OK."


@pytest.mark.parametrize(
    ("reply", "cause", "unavailable"),
    [
        (fail(200, "Bad schema."), "refused the request: Bad schema", False),
        (fail(401, "Wrong key."), "did not accept the key", False),
        (fail(402, "Pay up."), "out of credit", True),
        (fail(403, "Key limit exceeded (total limit)."), "out of credit", True),
        (fail(429, "Account suspended: exceeded_current_quota_error"), "out of credit", True),
        (fail(429, "You have insufficient_quota."), "out of credit", True),
        (fail(429, "Come back tomorrow.", retry_after=86400), "tomorrow", True),
    ],
)
async def test_a_permanent_error_is_not_retried(rig, mode, reply, cause, unavailable):
    rig.model.will(reply)
    with pytest.raises(ModelError, match=cause) as raised:
        await rig.ask()
    assert (len(rig.model.requests), isinstance(raised.value, ModelUnavailable)) == (1, unavailable)
    assert (await rig.spent()).calls == 0


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "However, the model is loaded with context length of only 4096 tokens, which is not enough."),
        (200, "The number of tokens to keep from the initial prompt is greater than the context length."),
        (400, "You passed 16385 input tokens. However, the model's context length is only 16384 tokens."),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
        (400, "Input is too long for requested model."),
        (400, "prompt too long; exceeded max context length by 12 tokens"),
        (400, "Please reduce the length of the messages or completion."),
        (400, "tokens in request more than max tokens allowed"),
        (400, "Input tokens exceed the configured limit of 272000 tokens."),
        (400, "input too long: 9000 tokens, limit is 8192"),
        (400, "Current length is 9000 while limit is 8192"),
        (429, "Request too large for gpt-4.1 on tokens per min (TPM): Limit 30000, Requested 37313."),
    ],
    ids=[
        *("LM Studio", "LM Studio in a stream", "vLLM", "SGLang", "vLLM's engine", "llama.cpp", "Bedrock", "Ollama"),
        *("Groq", "Z.AI", "configured limit", "input too long", "Cerebras", "OpenAI"),
    ],
)
def test_each_servers_context_overflow_error_is_recognised(status, message):
    assert isinstance(ProviderError.from_body(status, {"error": message}, {}).to_model_error("m"), ContextOverflow)


@pytest.mark.parametrize(
    ("message", "headers", "seconds"),
    [
        ("Slow down.", {"retry-after-ms": "1500", "retry-after": "2"}, 1.5),
        ("Reduce the prompt length or try later.", {"retry-after": "2"}, 2),
        ("Please try again in 250ms.", {}, 0.25),
        ("You exceeded your current quota.\nPlease retry in 43.5s.", {}, 43.5),
        ("Slow down.", {"retry-after": "soon"}, None),
    ],
)
def test_the_retry_delay_that_a_provider_asks_for_is_read(message, headers, seconds):
    assert ProviderError(429, message, headers=headers).to_model_error("m").retry_after == seconds


async def test_text_resets_the_stall_timer(rig, skip_ahead):
    gates = [Gate() for _ in range(3)]
    rig.model.will(say(*(chunk for gate in gates for chunk in ("word ", gate))))
    asking = asyncio.create_task(rig.ask())
    for count, gate in enumerate(gates, 1):
        await until(lambda count=count: rig.shown.count("word") == count)
        skip_ahead(200)
        gate.open()
    assert (await asking).text == "word word word"


@pytest.mark.parametrize("filler", [b": PROCESSING\n\n", {"type": "ping"}])
async def test_comments_and_pings_do_not_reset_the_stall_timer(rig, skip_ahead, filler):
    rig.model.will(events(filler, first := Gate(), filler, 0.02, second := Gate()))
    asking = asyncio.create_task(rig.ask())
    for gate in (first, second):
        await gate.reached()
        skip_ahead(200)
        first.open()
    await until(asking.done)
    assert asking.result().text == "OK."
    await rig.model.requests[0].abandoned.wait()


async def test_a_server_that_keeps_a_finished_stream_open_does_not_delay_the_answer(rig):
    rig.model.will(events({"choices": [{"delta": {"content": "Done."}}]}, "[DONE]", Gate()))
    assert (await rig.ask()).text == "Done."


async def test_cancelling_closes_the_stream_and_is_charged(rig, mode):
    rig.model.will(say("A long start. " * 100, Gate()))
    received = asyncio.Event()
    asking = asyncio.create_task(
        rig.choose().answer(ModelRequest(Payer("p"), "", [User("hi")]), lambda _: received.set())
    )
    await received.wait()
    asking.cancel()
    await rig.model.requests[0].abandoned.wait()
    assert (await rig.spent()).output == 350


async def test_fallbacks_are_tried_in_order_and_a_failed_model_is_tried_last(rig):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = {"provider": "custom", "model": "down", "base_url": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        spare = {
            "provider": "custom",
            "model": "spare",
            "base_url": f"{rig.base_url}/",
            "api_mode": "anthropic_messages",
        }
        rig.configure(fallback_providers=[{"provider": "deepseek", "model": "has-no-key"}, down, spare])
        rig.model.always(lambda request: say("From the spare.") if request.model == "spare" else fail(503))
        assert [(await rig.ask()).model for _ in range(2)] == ["spare", "spare"]
        assert [request.model for request in rig.model.requests] == ["scripted"] * 3 + ["spare"] * 2

        rig.model.always(lambda request: fail(503, "Gone."))
        with pytest.raises(ModelUnavailable, match=r"(?s)spare failed: Gone.*connection to custom:down failed"):
            await rig.ask()


async def test_a_broken_fallback_does_not_keep_the_main_model_from_coming_back(rig):
    rig.configure(fallback_model={"provider": "custom", "model": "spare"}, agent={"api_max_retries": 1})
    rig.model.will(fail(503, "Down."), fail(401, "Wrong key."))
    with pytest.raises(ModelUnavailable, match=r"(?s)Down.*Wrong key"):
        await rig.ask()
    assert (await rig.ask()).model == "scripted"


async def test_a_bad_request_does_not_fall_back(rig):
    rig.configure(fallback_model={"provider": "custom", "model": "spare"})
    rig.model.will(fail(400))
    with pytest.raises(ModelError):
        await rig.ask()
    assert len(rig.model.requests) == 1


async def test_an_auxiliary_task_has_its_own_model_body_and_timeout(rig, skip_ahead):
    rig.configure(auxiliary={"approval": {"model": "small", "timeout": 45, "extra_body": {"seed": 7}}})
    models, profile, request = (
        rig.services.get(ModelFactory),
        rig.services.profile,
        ModelRequest(Payer("p"), "", [User("hi")]),
    )
    await models.auxiliary(profile, "compression").answer(request)
    rig.model.will(say(gate := Gate()))
    asking = asyncio.create_task(models.auxiliary(profile, "approval").answer(request))
    await gate.reached()
    skip_ahead(45)
    with pytest.raises(ModelUnavailable, match="did not answer in 45 s"):
        await asking
    assert [(each.model, each.body.get("seed")) for each in rig.model.requests] == [("scripted", None), ("small", 7)]


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
async def test_a_call_goes_through_a_socks_proxy_or_not_at_all(rig, scheme):
    async with proxy_to(int(rig.model.url.rpartition(":")[2]), "socks5") as (proxy, carried):
        env = {"ALL_PROXY": proxy.replace("socks5", scheme)}
        rig.configure(env, model={"base_url": "http://model.test/model/v1"})
        assert (await rig.ask("barley")).text == "OK."
        await rig.restart()
    assert b"barley" in carried
    with pytest.raises(ModelUnavailable, match="the proxy failed"):
        await rig.ask()


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_gets_its_login_and_no_error_shows_it(rig, scheme):
    heard = []

    async def refuse(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        address = f"ana:p%40ssword@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for proxy, cause in ((f"http://{address}", "407"), (address, "must be written as")):
            model = {"base_url": f"{scheme}://model.test/v1"}
            rig.configure({"ALL_PROXY": proxy}, model=model, agent={"api_max_retries": 1})
            await rig.restart()
            with pytest.raises(ModelError, match=cause) as failure:
                await rig.ask()
            assert "ssword" not in str(failure.value)
    assert heard and all(b"Proxy-Authorization: Basic YW5hOnBAc3N3b3Jk" in request for request in heard)
