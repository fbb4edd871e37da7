from hypothesis import given, settings
from hypothesis import strategies as st

from core.agent.compression.plan import CompressionTarget, is_summary, plan_compression
from core.models.messages import Assistant, ToolCall, ToolResult, User
from core.sessions.transcript import CallStarted, StoredEntry

# None is a person's message, and a number an answer with that many calls.
SHAPES = st.lists(st.none() | st.integers(0, 3), max_size=25)
TARGETS = st.builds(
    CompressionTarget, st.integers(0, 5000), *[st.integers(0, 8)] * 2, st.integers(0, 2000), st.integers(0, 10)
)


def history(shape):
    entries = [User("first")]
    for number, count in enumerate(shape):
        ids = [f"{number}-{each}" for each in range(count or 0)]
        entries.append(
            User(f"said {number}") if count is None else Assistant("ok", tuple(ToolCall(i, "t", "{}") for i in ids))
        )
        entries += [entry for i in ids for entry in (CallStarted(i), ToolResult(i, "t", "x" * 2000))]
    return [StoredEntry(number, 1, 0.0, entry) for number, entry in enumerate(entries)]


@settings(max_examples=200)
@given(SHAPES, TARGETS)
def test_a_plan_loses_nothing_separates_no_call_from_its_result_and_keeps_the_request_last(shape, target):
    stored = history(shape)
    plan = plan_compression(stored, target)
    assert sorted(item.id for item in plan.head + plan.middle + plan.tail) == [item.id for item in stored]
    context = plan.build_context("summary", [])
    entries = [item.entry for item in context]
    call_ids = [call.id for entry in entries if isinstance(entry, Assistant) for call in entry.calls]
    assert call_ids == [entry.call_id for entry in entries if isinstance(entry, ToolResult)]
    newest = [item.entry for item in stored if isinstance(item.entry, User)][-1]
    assert not any(map(is_summary, entries[entries.index(newest) :]))
    again = plan_compression(context, target).build_context("another", [])
    assert sum(is_summary(item.entry) for item in again) <= 1
