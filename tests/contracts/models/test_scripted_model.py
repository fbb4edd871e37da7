"""The official SDKs accept the scripted model's streams, and it refuses what real providers refuse."""

import json

import pytest

from tests.world.model import call, calls, fail, say

HI = [{"role": "user", "content": "hi"}]


@pytest.fixture(autouse=True)
def script(rig):
    reply = calls(say("Let me ", "look."), call("weather", city="Oslo"), reasoning="Hm.", tokens=(30, 7), cached=10)
    rig.model.will(reply, fail(429, "Slow down."))


async def test_openai_reads_chat_completions(rig):
    import openai

    async with openai.AsyncOpenAI(base_url=rig.base_url, api_key="key", max_retries=0) as client:
        options = {"model": "m", "messages": HI, "stream_options": {"include_usage": True}}
        async with client.chat.completions.stream(**options) as stream:
            final = await stream.get_final_completion()
        with pytest.raises(openai.RateLimitError, match="Slow down"):
            await client.chat.completions.create(**options, stream=True)
    message = final.choices[0].message
    assert (message.content, json.loads(message.tool_calls[0].function.arguments)) == ("Let me look.", {"city": "Oslo"})
    assert (final.usage.total_tokens, final.usage.prompt_tokens_details.cached_tokens) == (37, 10)


async def test_openai_reads_responses(rig):
    import openai

    async with (
        openai.AsyncOpenAI(base_url=rig.base_url, api_key="key") as client,
        client.responses.stream(model="m", input=[{"type": "message", **HI[0]}], store=False) as stream,
    ):
        final = await stream.get_final_response()
    assert [item.type for item in final.output] == ["reasoning", "message", "function_call"]
    assert (final.output_text, json.loads(final.output[2].arguments)) == ("Let me look.", {"city": "Oslo"})
    assert final.usage.total_tokens == 37


async def test_anthropic_reads_messages(rig):
    import anthropic

    async with anthropic.AsyncAnthropic(base_url=f"{rig.model.url}/model", api_key="key", max_retries=0) as client:
        async with client.messages.stream(model="m", messages=HI, max_tokens=99) as stream:
            final = await stream.get_final_message()
        with pytest.raises(anthropic.RateLimitError, match="Slow down"):
            await client.messages.create(model="m", messages=HI, max_tokens=99, stream=True)
    thought, text, use = final.content
    assert (thought.thinking, text.text, use.input) == ("Hm.", "Let me look.", {"city": "Oslo"})
    assert (final.usage.input_tokens, final.usage.cache_read_input_tokens, final.usage.output_tokens) == (20, 10, 7)


@pytest.mark.parametrize(
    ("path", "history"),
    [
        ("chat/completions", {"messages": [*HI, {"role": "tool", "tool_call_id": "x", "content": "?"}]}),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "x"}]}]}),
        ("responses", {"input": [{"type": "function_call_output", "call_id": "x", "output": "?"}]}),
    ],
)
async def test_a_result_with_no_call_is_refused(rig, path, history):
    body = {"model": "m", "stream": True, "store": False, "max_tokens": 9, **history}
    headers = {"anthropic-version": "2023-06-01"}
    response = await rig.services.http.post(f"{rig.base_url}/{path}", json=body, headers=headers)
    assert response.status_code == 400
    assert "call" in rig.model.violations.pop()
