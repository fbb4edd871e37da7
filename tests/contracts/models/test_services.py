"""Behaviour that particular services and models have: hidden thinking, efforts, limits, retired names and windows."""

import asyncio

import pytest

from core.models.errors import ContextOverflow, ModelError, ModelUnavailable
from core.models.listing import find_successor
from core.models.messages import Assistant, ToolCall, ToolResult, User
from core.models.model import Payer, ReasoningDelta
from tests.world.model import Gate, call, calls, say
from tests.world.model_rig import WEATHER
from tests.world.model_services import effort_of
from tests.world.rig import until

THINKERS = [("anthropic_messages", "claude-sonnet-5-6"), ("codex_responses", "gpt-6.2-sol")]
MARKUP = '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'


def after_a_call(words=""):
    return "Weather?", Assistant(words, (ToolCall("c1", "weather", "{}"),)), ToolResult("c1", "weather", "Sunny.")


@pytest.mark.parametrize(("api", "model"), THINKERS)
async def test_a_long_hidden_think_is_waited_for_and_its_summary_is_asked_for(rig, skip_ahead, api, model):
    rig.configure(mode=api, model={"default": model})
    gates = (Gate(), Gate(), Gate())
    rig.model.will(say("Four.", reasoning="Two and two.", hidden_thinking=gates))
    asking = asyncio.create_task(rig.ask())
    for pings, gate in enumerate(gates):
        await gate.reached()
        await until(lambda pings=pings: rig.deltas.count(ReasoningDelta("")) == pings)
        skip_ahead(200)
        gate.open()
    answer = await asking
    assert (answer.text, answer.reasoning, len(rig.model.requests)) == ("Four.", "Two and two.", 1)


@pytest.mark.parametrize(
    ("api", "model", "asked", "sent"),
    [
        ("chat_completions", "glm-5.3", "medium", "high"),
        ("chat_completions", "gemini-3.8-flash", "minimal", "low"),
        ("anthropic_messages", "claude-sonnet-5-6", "none", "low"),
        ("codex_responses", "gpt-6.2-sol", "none", "low"),
        ("codex_responses", "gpt-6-luna", "none", "none"),
    ],
)
async def test_a_known_model_gets_the_nearest_effort_that_it_has(rig, api, model, asked, sent):
    rig.configure(mode=api, model={"default": model}, agent={"reasoning_effort": asked})
    await rig.ask()
    assert [effort_of(request.body) for request in rig.model.requests] == [sent]


@pytest.mark.parametrize(
    ("api", "like", "sent"),
    [
        ("chat_completions", "glm-5.3", "low"),
        ("codex_responses", "gpt-6.2-sol", "low"),
        ("chat_completions", "gemini-3.8-flash", None),
    ],
)
async def test_an_unknown_models_efforts_are_learned_from_its_refusal(rig, api, like, sent):
    rig.configure(mode=api, agent={"reasoning_effort": "minimal"})
    rig.model.service.aliases["scripted"] = like
    await rig.ask()
    await rig.ask()
    assert [effort_of(request.body) for request in rig.model.requests] == ["minimal", sent, sent]


async def test_an_unverified_organisation_loses_the_summary_and_keeps_the_effort(rig):
    rig.configure(mode="codex_responses", agent={"reasoning_effort": "high"})
    rig.model.service.is_verified = False
    await rig.ask()
    assert rig.model.requests[-1].body["reasoning"] == {"effort": "high"}


async def test_an_empty_answer_after_a_tool_result_is_asked_for_again_with_a_note(rig, mode):
    rig.model.will(say(), say("It is sunny."))
    assert (await rig.ask(*after_a_call())).text == "It is sunny."
    assert "answer was empty" in rig.model.requests[1].text


async def test_a_model_that_has_nothing_to_add_is_neither_retried_nor_replaced(rig, mode):
    rig.configure(mode=mode, fallback_model={"provider": "custom", "model": "spare"})
    rig.model.always(lambda _: say())
    assert (await rig.ask(*after_a_call("Here it is."))).text == "Here it is."
    with pytest.raises(ModelError, match="empty answer"):
        await rig.ask(*after_a_call())
    assert [request.model for request in rig.model.requests] == ["scripted"] * 4


@pytest.mark.parametrize(
    "markup", [MARKUP, "Let me look.\n<function=weather>{}</function>", "[TOOL_CALLS]weather[ARGS]{}"]
)
async def test_a_call_written_as_text_is_asked_for_again_and_is_never_the_answer(rig, markup):
    rig.model.will(say(markup), call("weather", city="Oslo"), say(markup), say(markup))
    assert (await rig.ask(tools=[WEATHER])).calls
    with pytest.raises(ModelError, match="wrote a tool call as text"):
        await rig.ask(tools=[WEATHER])
    assert rig.shown == ""


@pytest.mark.parametrize("text", [f"Qwen writes:\n```\n{MARKUP}\n```", "A <tool_call> tag would name weather."])
async def test_an_answer_may_describe_call_markup(rig, text):
    rig.model.will(say(text))
    assert (await rig.ask(tools=[WEATHER])).text == text


async def test_a_small_balance_gets_a_shorter_answer_until_it_is_spent(rig):
    rig.model.service.affordable_tokens = 5000
    assert (await rig.ask()).text == "OK." and rig.model.requests[1].body["max_tokens"] == 5000
    rig.model.service.affordable_tokens = 20
    with pytest.raises(ModelUnavailable, match="out of credit"):
        await rig.ask()


@pytest.mark.parametrize(
    ("model", "limit"),
    [("claude-opus-5-6", 128_000), ("claude-haiku-4-5-20251001", 64_000), ("claude-sonnet-4-20250514", 32_000)],
)
async def test_claude_may_use_its_whole_output_limit(rig, model, limit):
    rig.configure(mode="anthropic_messages", model={"default": model})
    await rig.ask()
    assert rig.model.requests[0].body["max_tokens"] == limit


@pytest.mark.parametrize("note", ["", "Advice."])
async def test_thinking_is_sent_back_only_if_what_came_before_it_is(rig, note):
    rig.configure(mode="anthropic_messages", model={"default": "claude-opus-5-6"})
    rig.model.will(calls(call("weather", city="Oslo"), reasoning="A plan."))
    asked = await rig.ask("Weather?", ephemeral_note=note)
    await rig.ask("Weather?", asked, ToolResult(asked.calls[0].id, "weather", "Sunny."), ephemeral_note=note)
    assert ["A plan." in request.text for request in rig.model.requests] == [False, not note]


async def test_a_safety_refusal_gives_its_reason(rig):
    rig.configure(mode="anthropic_messages")
    rig.model.will(say(refusal="This could enable cyber harm."))
    with pytest.raises(ModelError, match="declined to answer: This could enable cyber harm"):
        await rig.ask()


async def test_xai_is_told_the_conversation(rig):
    rig.configure(model={"provider": "xai"})
    await rig.ask(payer=Payer("ana", "session-1"))
    assert rig.model.requests[0].headers["x-grok-conv-id"] == "session-1"


async def test_a_model_that_is_gone_names_its_successor(rig, mode):
    rig.configure(mode=mode, model={"default": "acme-2-pro"})
    rig.model.service.models = dict.fromkeys(["acme-9-mini", "acme-3-pro", "acme-10-pro"], 0)
    with pytest.raises(ModelError, match=r"(?s)does not offer acme-2-pro.*/model custom:acme-10-pro --global"):
        await rig.ask()
    assert (await rig.cli("model pro --refresh --json"))["offered"] == ["custom:acme-10-pro", "custom:acme-3-pro"]


@pytest.mark.parametrize(
    ("gone", "served", "successor"),
    [
        (
            "claude-sonnet-4-20250514",
            ["claude-opus-5-6", "claude-sonnet-5-6", "claude-sonnet-4-5-20250929"],
            "claude-sonnet-5-6",
        ),
        ("gpt-5.5", ["gpt-4", "gpt-6.2-sol"], "gpt-6.2-sol"),
        ("qwen3:8b", ["nomic-embed-text"], ""),
    ],
)
def test_the_successor_is_newer_and_alike(gone, served, successor):
    assert find_successor(gone, served, ["gpt-6.2-sol"]) == successor


@pytest.mark.parametrize("configured", [0, 32_768])
async def test_a_prompt_that_ollama_would_cut_is_not_sent(rig, configured):
    rig.configure(model={"default": "qwen3-32b", "context_length": configured})
    rig.model.service.ollama_window = 4096
    with pytest.raises(ContextOverflow, match=r"only 4,096 tokens.*OLLAMA_CONTEXT_LENGTH"):
        await rig.ask("word " * 4000)
    assert not rig.model.requests and rig.choose().context_length == 4096
    assert (await rig.ask()).text == "OK."


async def test_a_cut_is_noticed_when_the_server_does_not_give_its_window(rig):
    rig.model.service.ollama_window, rig.model.service.reports_window = 4096, False
    with pytest.raises(ContextOverflow, match="only 4,096 tokens"):
        await rig.ask(User("word " * 8000))
    assert rig.choose().context_length == 4096


async def test_a_servers_listed_window_replaces_the_guess(rig):
    rig.model.service.models = {"scripted": 16_384}
    await rig.ask()
    assert rig.choose().context_length == 16_384
