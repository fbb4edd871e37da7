"""A stream parses the same however it is split into chunks."""

import itertools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from core.models.history_repair import repair_history
from core.models.messages import Assistant, ToolCall, ToolResult, User
from core.models.model import Restart, TextDelta
from core.models.sse import SseParser
from core.models.thinking import ThinkFilter


def splits(whole):
    yield [whole[at : at + 1] for at in range(len(whole))]
    yield from ([whole[:at], whole[at:]] for at in range(1, len(whole)))


def text_in(pieces):
    think_filter, text = ThinkFilter(), ""
    for delta in itertools.chain(*(list(think_filter.feed(piece)) for piece in pieces), think_filter.close()):
        if isinstance(delta, Restart):
            text = ""
        elif isinstance(delta, TextDelta):
            text += delta.text
    return text


def events_in(pieces):
    events = SseParser()
    return [data for piece in pieces for data in events.feed(piece)] + events.close()


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("<think>plan</think>Hello", "Hello"),
        ("\n <THINKING>a < b\n</thinking>\n\nHello", "Hello"),
        ("<think>never closed </thi", ""),
        ("One\n<think>x</think>Two", "One\nTwo"),
        ("a plan\n</think>\n\nHello", "Hello"),
        ("a plan\nSo greet them.</think>Hello", "Hello"),
        ("x < y, so `greet`</THINK>\n\nHello", "Hello"),
        ("So greet them. </think>Hello", "Hello"),
        ('Say "Hello!"</think>It ends.</think>', "It ends.</think>"),
        ("先打招呼。</think>你好", "你好"),
        ("It ends with </think>, as in done.</think>", None),
        ("A closer, e.g. </think>", None),
        ('Look for "</think>" there', None),
        ("Split at `done.</think>` first", None),
        ("It writes <think>a plan.</think> first", None),
        ("思考以</think>结尾", None),
        ("```\na plan.</think>\n```\na <b", None),
        ("<thead> is a tag", None),
        ("Use <think> for that, then </think>.", None),
        ("```xml\n<think>kept</think>\n```\n  indented\n<", None),
    ],
)
def test_only_reasoning_is_removed(written, shown):
    for pieces in splits(written):
        assert text_in(pieces) == (written if shown is None else shown)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_events_are_split_at_line_endings_only(ending):
    stream = ": wait\n\nevent: x\ndata: a\u2028b\x85\ndata:c\n\ndata:\n\ndata: last".encode().replace(b"\n", ending)
    for pieces in splits(stream):
        assert events_in(pieces) == ["a\u2028b\x85\nc".encode(), b"last"]


@example(["\u3000", "字", "\n", "字"])  # a Chinese paragraph starts with that space
@given(st.lists(st.sampled_from(["<think>", "</think>", "```", *"<a.` \n\r\u3000"]), max_size=12))
def test_any_answer_has_the_same_text_however_it_is_split(pieces):
    whole = "".join(pieces)
    assert {text_in(chunks).strip() for chunks in splits(whole)} == {text_in([whole]).strip()}


@given(
    st.lists(st.from_regex(rb"[!-~](\n?[!-~])*", fullmatch=True), max_size=4), st.sampled_from([b"\n", b"\r\n", b"\r"])
)
def test_any_events_come_back_whole_however_they_are_split(sent, ending):
    stream = b"".join(b": wait\ndata: " + data.replace(b"\n", b"\ndata:") + b"\n\n" for data in sent)
    for pieces in splits(stream.replace(b"\n", ending)):
        assert events_in(pieces) == sent


IDS, TEXTS = st.sampled_from("abc"), st.sampled_from(["", "text"])
CALLS = st.sets(IDS).map(lambda ids: tuple(ToolCall(each, "tool", "{}") for each in sorted(ids)))
MESSAGES = st.builds(User, TEXTS) | st.builds(Assistant, TEXTS, CALLS) | st.builds(ToolResult, IDS, TEXTS, TEXTS)


@settings(max_examples=200)
@given(st.lists(MESSAGES, max_size=8))
def test_any_history_is_repaired_into_a_valid_one(history):
    repaired = repair_history(history)
    assert isinstance(repaired[0], User) and not isinstance(repaired[-1], Assistant)
    waiting = []
    for before, message in itertools.pairwise(repaired):
        if isinstance(message, ToolResult):
            assert message.call_id == waiting.pop(0)
        else:
            assert not waiting and type(before) is not type(message)
            waiting = [call.id for call in getattr(message, "calls", ())]
    assert not waiting and repair_history(repaired) == repaired
