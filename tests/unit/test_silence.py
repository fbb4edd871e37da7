"""Which answers count as silence, and that no preview of one shows the marker."""

import pytest

from core.runs.silence import is_silent, without_marker

SILENT_ANSWERS = [
    "[SILENT]",
    "[SILENT",
    "SILENT",
    "NO_REPLY",
    " **[silent]**.\n",
    "I checked the feed and nothing is new.\n\n[SILENT]",
    "Nothing is new. `[SILENT]`",
    "[SILENT]\n\nThat was meant for Ben.",
    "[SILENT] Nothing to report.",
]


@pytest.mark.parametrize("answer", SILENT_ANSWERS)
def test_a_marker_is_silence_and_is_in_no_preview(answer):
    assert is_silent(answer)
    previews = {without_marker(answer[:end]) for end in range(len(answer) + 1)}
    assert [text for text in previews if "[" in text or "SIL" in text or "NO" in text] == []


@pytest.mark.parametrize(
    "answer",
    [
        "Silent.",
        "No reply came from the server.",
        "The job answers [SILENT] when nothing is new.",
        "To skip a report, it answers [SILENT]",
        "[SILENT] is the marker for an empty report.",
        "SILENT MODE is on.",
        "See [the log](https://example.com).",
    ],
)
def test_an_answer_that_only_resembles_or_mentions_the_marker_is_posted(answer):
    assert not is_silent(answer)


def test_a_preview_of_an_ordinary_answer_is_unchanged():
    assert without_marker("Silent films [1] had ") == "Silent films [1] had "
