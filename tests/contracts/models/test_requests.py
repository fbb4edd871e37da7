"""The requests that are sent and the streams that are accepted, in every wire format."""

import base64
import json

import pytest

from core.models.errors import ModelError
from core.models.messages import Assistant, Image, ToolCall, ToolResult, User
from core.models.model import ReasoningDelta
from core.storage import records
from tests.world.model import call, calls, events, fail, raw_call, say
from tests.world.model_formats import Call
from tests.world.model_rig import WEATHER


def result_of(answer, **more):
    return ToolResult(answer.calls[0].id, "weather", "Sunny.", **more)


async def test_reasoning_goes_back_to_its_own_model_only_and_is_never_the_answer(rig, mode):
    rig.model.will(calls(say("Looking."), call("weather", city="Oslo"), reasoning="A private plan."))
    answer = await rig.ask("Weather?", tools=[WEATHER])
    assert (answer.text, rig.shown, answer.reasoning) == ("Looking.", "Looking.", "A private plan.")
    assert ReasoningDelta("A private plan.") in rig.deltas

    await rig.restart()
    history = ("Weather?", records.load(Assistant, records.dump(answer)), result_of(answer))
    await rig.ask(*history, tools=[WEATHER])
    await rig.ask(*history, tools=[WEATHER], choice={"model": "another"})
    assert ["A private plan." in request.text for request in rig.model.requests[1:]] == [True, False]


async def test_each_request_begins_with_the_one_before(rig, mode):
    rig.model.will(calls(call("weather", city="Oslo"), reasoning="Hm."))
    history = [User("Weather?", preface="It is noon.")]
    history += [asked := await rig.ask(*history, tools=[WEATHER]), result_of(asked)]
    history += [await rig.ask(*history, tools=[WEATHER]), User("Thanks.", preface="It is one.")]
    await rig.ask(*history, tools=[WEATHER])
    first, second, third = (request.raw for request in rig.model.requests)
    assert second.startswith(first.removesuffix(b"]}")) and third.startswith(second.removesuffix(b"]}"))


async def test_a_damaged_history_is_repaired(rig, mode):
    three = Assistant("", tuple(ToolCall(f"old.{n}", "weather", "{}") for n in range(3)))
    await rig.ask(
        ToolResult("lost", "weather", "An orphan."),
        Assistant("I spoke first."),
        Assistant(""),
        three,
        User("Stop!"),
        ToolResult("old.1", "weather", ""),
        User(""),
        Assistant("Last words."),
    )
    text = rig.model.requests[0].text
    assert "An orphan." not in text and text.count("No result was recorded") == 2
    assert all(kept in text for kept in ("I spoke first.", "Stop!", "Last words."))


async def test_another_models_call_ids_are_made_valid(rig, mode):
    long = "functions.weather:" + "0" * 70
    history = ["Weather?"]
    for ids in ((f"{long}1", f"{long}2"), ("call_0",), ("call_0",)):
        history += [Assistant("", tuple(ToolCall(each, "weather", "{}") for each in ids), provider="another")]
        history += [ToolResult(each, "weather", "Sunny.") for each in ids]
        await rig.ask(*history, tools=[WEATHER])
    first, _, third = rig.model.requests
    assert third.text.count("Sunny.") == 4 and third.raw.startswith(first.raw.removesuffix(b"]}"))


async def test_a_models_own_call_ids_go_back_as_they_came(rig):
    rig.model.will(events(piece("weather", OSLO, index=0, id="functions.weather:0"), chunk("tool_calls")))
    asked = await rig.ask(tools=[WEATHER])
    await rig.ask("hi", asked, result_of(asked), tools=[WEATHER])
    assert rig.model.requests[1].text.count("functions.weather:0") == 2


async def test_a_server_that_copies_anthropics_api_gets_the_key_in_both_headers(rig):
    rig.configure(mode="anthropic_messages")
    await rig.ask()
    headers = rig.model.requests[0].headers
    assert (headers["x-api-key"], headers.get("authorization")) == ("scripted-model-key", "Bearer scripted-model-key")


async def test_arguments_that_do_not_parse_reach_the_caller_and_do_not_break_the_next_request(rig, mode):
    rig.model.will(raw_call("weather", '{"city": Oslo'))
    answer = await rig.ask(tools=[WEATHER])
    assert answer.calls[0].arguments == '{"city": Oslo'
    assert (await rig.ask("hi", answer, result_of(answer, failed=True), tools=[WEATHER])).text == "OK."


async def test_calls_with_no_ids_are_given_some(rig, mode):
    rig.model.will(say(calls=(Call("weather", OSLO, id=None), Call("weather", LIMA, id=None))))
    first, second = (await rig.ask(tools=[WEATHER])).calls
    assert first.id and second.id and first.id != second.id


async def test_a_call_with_no_arguments(rig, mode):
    rig.model.will(call("weather"))
    assert (await rig.ask(tools=[WEATHER])).calls[0].arguments == "{}"


async def test_images_from_people_and_tools_are_sent(rig, mode, tmp_path):
    images = []
    for name in ("photo", "chart"):
        (tmp_path / name).write_text(f"the bytes of a {name}")
        images.append(Image(str(tmp_path / name), "image/png"))
    asked = Assistant("", (ToolCall("c1", "weather", "{}"),))
    gone = Image(str(tmp_path / "gone"), "image/png")
    await rig.ask(User("", (images[0], gone)), asked, result_of(asked, images=(images[1],)), "And?")
    text = rig.model.requests[0].text
    assert all(base64.b64encode(f"the bytes of a {name}".encode()).decode() in text for name in ("photo", "chart"))
    assert "no longer stored" in text


async def test_a_model_that_takes_no_images_still_answers(rig, mode, tmp_path):
    (tmp_path / "photo").write_text("pixels")
    rig.model.will(fail(400, "This model does not support image input."))
    assert (await rig.ask(User("Look", (Image(str(tmp_path / "photo"), "image/png"),)))).text == "OK."
    assert "could not take" in rig.model.requests[1].last


async def test_the_output_limit_is_sent_and_temperature_only_when_set(rig, mode):
    await rig.ask(max_tokens=600)
    await rig.ask(temperature=0)
    capped, cold = (request.body for request in rig.model.requests)
    assert capped["max_output_tokens" if mode == "codex_responses" else "max_tokens"] == 600
    assert "temperature" not in capped and cold["temperature"] == 0


async def test_cached_tokens_are_inside_the_total(rig, mode):
    rig.model.will(say("Hi.", tokens=(1000, 20), cached=900))
    usage = (await rig.ask()).usage
    assert (usage.input, usage.cache_read, usage.output) == (1000, 900, 20)


async def test_the_output_limit_keeps_text_and_drops_calls(rig, mode):
    rig.model.will(say("As far as", cut_short=True), calls(call("weather", city="Oslo"), cut_short=True))
    assert (await rig.ask()).cut_short
    with pytest.raises(ModelError, match="output limit"):
        await rig.ask(tools=[WEATHER])
    assert len(rig.model.requests) == (await rig.spent()).calls == 2


@pytest.mark.parametrize(
    ("mode", "model", "sent"),
    [
        ("chat_completions", "any", {"reasoning_effort": "high", "max_tokens": 9000}),
        ("chat_completions", "gpt-5.5", {"max_completion_tokens": 9000}),
        ("codex_responses", "gpt-5.5", {"reasoning": {"effort": "high", "summary": "auto"}}),
        (
            "anthropic_messages",
            "claude-opus-4-8",
            {"thinking": {"type": "adaptive", "display": "summarized"}, "output_config": {"effort": "high"}},
        ),
        ("anthropic_messages", "claude-sonnet-4-20250514", {"thinking": {"type": "enabled", "budget_tokens": 4500}}),
    ],
)
async def test_effort_is_put_in_each_models_terms(rig, mode, model, sent):
    rig.configure(mode=mode, model={"default": model, "max_tokens": 9000}, agent={"reasoning_effort": "high"})
    await rig.ask()
    assert rig.model.requests[0].body.items() >= sent.items()


async def test_a_rejected_option_is_not_sent_again(rig):
    rig.configure(agent={"reasoning_effort": "medium"})
    rig.model.will(fail(400, "Unrecognized request argument supplied: reasoning_effort"))
    await rig.ask()
    await rig.ask()
    assert ["reasoning_effort" in request.body for request in rig.model.requests] == [True, False, False]


async def test_thinking_that_is_bound_to_another_prefix_is_dropped(rig):
    rig.configure(mode="anthropic_messages")
    rig.model.will(say("Yes.", reasoning="Bound."), fail(400, "Invalid `signature` in `thinking` block."))
    history = ("A summary.", await rig.ask(), "More?")
    await rig.ask(*history)
    await rig.ask(*history)
    assert ["Bound." in request.text for request in rig.model.requests[1:]] == [True, False, False]


@pytest.mark.parametrize("provider", ["anthropic", "openrouter"])
async def test_claude_is_asked_to_cache_everything_but_an_ephemeral_note(rig, provider):
    env = {f"{provider.upper()}_API_KEY": "a-provider-key", f"{provider.upper()}_BASE_URL": rig.base_url}
    rig.configure(env, model=None, prompt_caching={"cache_ttl": "1h"})
    await rig.ask("hi")
    await rig.ask("hi", ephemeral_note="Advice.")
    plain, advised = (request.body for request in rig.model.requests)
    assert plain["cache_control"] == {"type": "ephemeral", "ttl": "1h"} and "cache_control" not in advised
    parts = advised["messages"][-1]["content"]
    assert [(part["text"], "cache_control" in part) for part in parts] == [("hi", True), ("Advice.", False)]


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def piece(name=None, arguments="", **more):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **more}])


OSLO, LIMA = '{"city": "Oslo"}', '{"city": "Lima"}'


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("weather", OSLO, index=0, id="a"), piece("weather", LIMA, index=0, id="b")],
        [piece("weather", id="a"), piece(None, OSLO), piece("weather", LIMA[:5], id="b"), piece(None, LIMA[5:])],
        [piece("weather", OSLO, index=0), piece("weather", LIMA, index=1)],
        [piece("weather", OSLO), piece("weather", LIMA)],
        [piece("weather", OSLO, index=0, id="a"), piece("weather", LIMA, index=1, id="a")],
        [piece("weather", index=0, id="a"), piece("weather", LIMA, index=1, id="b"), piece(None, OSLO, index=0)],
        [piece("weather", text, index=0, id=name) for text, name in ((OSLO[:5], "a"), (OSLO[5:], "a"), (LIMA, "b"))],
        [piece("weather", {"city": "Oslo"}, index=0), piece("weather", {"city": "Lima"}, index=0)],
    ],
    ids=["one index", "no index", "no id", "neither", "one id", "interleaved", "repeated name", "objects"],
)
async def test_parallel_calls_are_kept_apart(rig, pieces):
    rig.model.will(events(*pieces, chunk("stop"), "[DONE]"))
    first, second = (await rig.ask(tools=[WEATHER])).calls
    assert (first.name, first.arguments, second.name, second.arguments) == ("weather", OSLO, "weather", LIMA)
    assert first.id and second.id and first.id != second.id


@pytest.mark.parametrize("reason", ["error", "network_error", "insufficient_system_resource", "abort", "aborted"])
async def test_an_answer_that_the_server_gave_up_on_is_retried(rig, monkeypatch, reason):
    monkeypatch.setattr("core.models.wrappers.INITIAL_BACKOFF_SECONDS", 0)
    rig.model.will(events(chunk(content="Half an"), piece("weather", OSLO, index=0), chunk(reason), "[DONE]"))
    answer = await rig.ask(tools=[WEATHER])
    assert (answer.text, answer.calls, rig.shown) == ("OK.", (), "OK.")


@pytest.mark.parametrize("reason", ["model_length", "model_context_window_exceeded", "content_filter", "sensitive"])
async def test_no_call_is_made_from_an_answer_that_was_stopped_early(rig, reason):
    rig.model.will(events(piece("weather", index=0), chunk(reason), "[DONE]"))
    with pytest.raises(ModelError, match=r"output limit|declined"):
        await rig.ask(tools=[WEATHER])


async def test_signatures_from_openrouter_and_gemini_go_back_unchanged(rig):
    detail, extra = {"type": "reasoning.text", "index": 0}, {"google": {"thought_signature": "sig"}}
    sealed = {"type": "reasoning.encrypted", "index": 0, "data": "blob"}
    rig.model.will(
        events(
            chunk(reasoning="On", reasoning_details=[detail | {"text": "On"}]),
            chunk(reasoning="e.", reasoning_details=[detail | {"text": "e."}, detail | {"signature": "s"}, sealed]),
            piece("weather", OSLO, index=0, id="a", extra_content=extra),
            chunk("tool_calls") | {"usage": {"prompt_tokens": 5, "completion_tokens": 5, "cost": 0.25}},
        )
    )
    answer = await rig.ask(tools=[WEATHER])
    await rig.ask("hi", answer, result_of(answer), tools=[WEATHER])
    sent = rig.model.requests[1].body["messages"][2]
    assert sent["reasoning_details"] == [detail | {"text": "One.", "signature": "s"}, sealed]
    assert sent["tool_calls"][0]["extra_content"] == extra
    assert (answer.reasoning, answer.usage.dollars) == ("One.", 0.25)


@pytest.mark.parametrize(("provider", "field"), [("deepseek", "reasoning_content"), ("gemini", "thought_signature")])
async def test_a_provider_that_insists_on_reasoning_can_take_over_from_another(rig, provider, field):
    rig.configure(model={"provider": provider})
    foreign = Assistant("", (ToolCall("c1", "weather", "{}"),), provider="another")
    await rig.ask("hi", foreign, result_of(foreign))
    assert field.encode() in rig.model.requests[0].raw


async def test_an_emoji_in_two_events_and_an_answer_that_is_not_a_stream(rig):
    halves = [json.dumps(chunk(content=half)) for half in ("\ud83c", "\udf89")]
    whole = json.dumps({"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]}, indent=1)
    rig.model.will(events(*halves, "[DONE]"), events(whole.encode()))
    assert (await rig.ask()).text == rig.shown == "🎉"
    assert (await rig.ask()).text == "Whole."


async def test_half_an_emoji_cannot_break_storage(rig):
    half = "\ud83c!"
    parts = (chunk(content=half, reasoning_content=half), piece(half, half, id=half), chunk("stop"))
    rig.model.will(events(*map(json.dumps, parts)), fail(400, half))
    answer = records.load(Assistant, records.dump(await rig.ask()))
    assert answer.text == answer.calls[0].name == answer.calls[0].arguments == "\ufffd!"
    with pytest.raises(ModelError, match="\ufffd!"):
        await rig.ask("hi", answer)


async def test_think_tags_never_reach_the_answer(rig):
    rig.configure(agent={"api_max_retries": 1})
    rig.model.will(say("<thi", "nk>plan</th", "ink>Hello"), say("<think>never closed"))
    answer = await rig.ask()
    assert (answer.text, rig.shown, answer.reasoning) == ("Hello", "Hello", "plan")
    with pytest.raises(ModelError, match="empty answer"):
        await rig.ask()
    assert rig.shown == ""


async def test_the_images_of_one_request_are_limited_in_sum_and_the_newest_are_kept(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("core.models.images.MAX_TOTAL_BYTES", 250)

    def image(letter):
        (tmp_path / letter).write_text(letter * 99)
        return Image(str(tmp_path / letter), "image/png")

    await rig.ask(User("Old", (image("a"),)), Assistant("Seen."), User("New", tuple(map(image, "bcd"))))
    sent = rig.model.requests[-1].text
    assert [letter for letter in "abcd" if base64.b64encode(letter.encode() * 99).decode() in sent] == ["b", "c"]
    assert sent.count("1 of this message's images are not shown") == 2
