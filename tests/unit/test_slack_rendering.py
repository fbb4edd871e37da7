"""Any text, cut anywhere, is valid on Slack, stays text, pings nobody and loses nothing."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.slack import blocks
from adapters.slack.adapter import LIMITS
from adapters.slack.stream_markdown import StreamContent
from core.base.text import Style
from core.delivery.markdown import parse
from core.delivery.splitting import split
from core.platforms.adapter import OutgoingMessage, RenderedButton
from core.platforms.styled import StyledText
from tests.world.slack_content import read_markdown, read_message

PIECES = [
    *("*", "**", "_", "~~", "`", "``", "\n```py\n", "\n```\n", "\n", "\n\n", "> ", "# ", "- ", "1. ", "1) ", "    "),
    *("[", "](https://a.io/x_(y))", "!", "\\", "<", ">", "&", "&lt;", "|", "\n|a|b|\n|-|-|\n", "===", "---", " ", "\t"),
    *(
        "<!channel>",
        "!here>",
        "<@U1>",
        "<!subteam^S1>",
        "@",
        "@everyone",
        "here",
        "https://a.io/b_c.",
        "a_b",
        "你好",
        "😀",
    ),
]
sources = st.lists(st.sampled_from(PIECES), min_size=1, max_size=25).map("".join)
bodies = st.one_of(sources.map(parse), sources.map(StyledText))
quick = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def without_whitespace(text):
    return "".join(text.split())


def code_in(body):
    coded = {at for mark in body.marks if mark.style in (Style.CODE, Style.BLOCK) for at in range(mark.start, mark.end)}
    return "".join(body.text[at] for at in sorted(coded))


def shown(body):
    return read_message(blocks.render_message(OutgoingMessage(body)) | {"parse": "none"}, editing=True)


@quick
@given(bodies, st.integers(0, 30), st.integers(1, 200))
def test_a_message_shows_exactly_its_text(body, start, length):
    for part in split(body.slice(start, start + length), blocks.fits, LIMITS.max_characters):
        seen = shown(part)
        assert (without_whitespace(seen["text"]), seen["code"], seen["pings"]) == (
            without_whitespace(part.text),
            code_in(part),
            [],
        )


@quick
@given(bodies, st.lists(st.integers(1, 80), max_size=8))
def test_a_stream_only_grows_and_shows_its_text_at_every_step(body, cuts):
    content = StreamContent()
    for end in sorted({*cuts, len(body.text)}):
        before, content = content, content.extend_to(part := body.slice(0, end))
        seen = read_markdown(content.markdown)
        assert content.markdown.startswith(before.markdown)
        assert (without_whitespace(seen["text"]), seen["pings"]) == (without_whitespace(part.text), [])
        assert without_whitespace(seen["code"]) == without_whitespace(code_in(part))


@pytest.mark.parametrize(
    "source",
    ["😀" * 9000, "&" * 25_000, "```py\n" + "x = '\\\"'\n" * 3000 + "```", "**a** _b_ [c](https://a.io) " * 300],
    ids=["emoji", "escapes", "code", "styles"],
)
def test_every_part_of_a_long_answer_is_accepted(source):
    body = parse(source)
    seen = [shown(part) for part in split(body, blocks.fits, LIMITS.max_characters)]
    assert len(seen) > 1
    assert without_whitespace("".join(part["text"] for part in seen)) == without_whitespace(body.text)
    assert without_whitespace("".join(part["code"] for part in seen)) == without_whitespace(code_in(body))


def test_a_stream_holds_no_link_for_slack_to_fetch():
    body = parse("See [this](https://a.io/x), https://a.io/y and www.a.io.")
    assert read_markdown(StreamContent().extend_to(body).markdown)["text"] == body.text


def test_blank_lines_around_code_and_quotes_are_kept():
    body = parse("Run:\n\n```sh\nls\n```\n\n```\npwd\n```\n\n> Quoted\n\n- one\n  ```\n  two\n  ```\n- three")
    assert shown(body)["text"] == body.text


def test_styles_and_bare_urls_become_elements():
    (section,) = blocks.render_message(OutgoingMessage(parse("***a*** (see https://a.io/x_(y)).")))["blocks"][0][
        "elements"
    ]
    assert section["elements"] == [
        {"type": "text", "text": "a", "style": {"bold": True, "italic": True}},
        {"type": "text", "text": " (see "},
        {"type": "link", "url": "https://a.io/x_(y)", "text": "https://a.io/x_(y)"},
        {"type": "text", "text": ")."},
    ]


def test_long_labels_and_long_rows_of_buttons_are_accepted():
    row = tuple(RenderedButton(f"{number} " + "x" * 80, f"/model {number}") for number in range(30))
    assert len(read_message(blocks.render_message(OutgoingMessage(StyledText("Choose"), (row,))))["buttons"]) == 30
