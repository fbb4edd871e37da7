"""Whatever is rendered, Discord's client reads back the same text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.discord.rendering import MAX_LENGTH, render, render_message
from core.base.text import Style, utf16_length
from core.delivery.markdown import parse
from core.delivery.splitting import split
from core.platforms.adapter import OutgoingMessage, RenderedButton
from core.platforms.styled import StyledText, StyledTextBuilder
from tests.world.discord_markup import ParsedMessage

PIECES = [
    *"*_~|`\\[]()<>#-+:@.!\n ",
    *("**", "__", "~~", "||", "``", "```", "\n\n", "\n> ", ">>> ", "\n# ", "\n- ", "-# ", "\n1. ", "\n    "),
    *("a", "word", "7", "漢字", "😀", "é", "@everyone", "@here", "<@&123>", "<@1>", "<t:1:R>", ":smile:"),
    *("https://example.org/a_b", "http://", "](https://example.org/x)", "\n```py\n", "|a|b|\n|-|-|\n|c|d|\n"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)
seeded = settings(max_examples=250, derandomize=True, deadline=None, database=None)
DETAILS = {Style.HEADING: "2", Style.BLOCK: "py"}


@st.composite
def styled_texts(draw):
    """Any nesting of any styles but links, whose address may be spelt out."""
    builder, depth = StyledTextBuilder(), 0
    steps = st.sampled_from(PIECES) | st.sampled_from([None, None, *sorted(set(Style) - {Style.LINK, Style.MENTION})])
    for step in draw(st.lists(steps, max_size=20)):
        if isinstance(step, Style):
            builder.open(step, DETAILS.get(step, ""))
            depth += 1
        elif step:
            builder.add(step)
        elif depth:
            builder.close()
            depth -= 1
    for _ in range(depth):
        builder.close()
    return builder.build()


def without_whitespace(text):
    return "".join(text.split())


def text_in(body, *styles):
    marked = {at for mark in body.marks if mark.style in styles for at in range(mark.start, mark.end)}
    return "".join(body.text[at] for at in sorted(marked))


def fits(body):
    return utf16_length(render(body)) <= MAX_LENGTH


@seeded
@given(texts | st.text(st.characters(exclude_characters="\u200b", exclude_categories=["Cs"])))
def test_plain_text_is_read_back_exactly(text):
    parsed = ParsedMessage(render(StyledText(text)))
    assert (parsed.text, parsed.styled) == (text, {})


@seeded
@given(styled_texts())
def test_no_styles_lose_or_add_a_character_and_code_stays_code(body):
    parsed = ParsedMessage(render(body))
    assert without_whitespace(parsed.text) == without_whitespace(body.text)
    assert without_whitespace(parsed.styled["code"]) == without_whitespace(text_in(body, Style.CODE, Style.BLOCK))


@seeded
@given(texts, st.integers(0, 40), st.integers(0, 120))
def test_markdown_cut_anywhere_keeps_every_character(source, start, size):
    body = parse(source).slice(start % (len(source) + 1), start + size)
    seen = without_whitespace(ParsedMessage(render(body)).text)
    if any(mark.style is Style.LINK for mark in body.marks):
        rest = iter(seen)
        assert all(char in rest for char in without_whitespace(body.text))
    else:
        assert seen == without_whitespace(body.text)


@pytest.mark.parametrize(
    ("source", "content"),
    [
        ("**bold**, _italic_, ~~gone~~, ***both***", "**bold**, *italic*, ~~gone~~, ***both***"),
        ("my_var_name and a < b && c", "my\\_var\\_name and a < b && c"),
        ("**run `ls` now**", "**run** **`ls`** **now**"),
        ("# C#", "# C\\#\u200b"),
        ("# One\n#### Four", "# One\n\n**Four**"),
        ("> a\n>\n> ```sh\n> ls\n> ```", "> a\n> \n> ```sh\n> ls\n> ```"),
        ("- a\n  - b\n\n3. c", "• a\n  • b\n\n3\\. c"),
        ("|a|b|\n|-|-|\n|漢|d|", "```\na  | b\n-- | -\n漢 | d\n```"),
        ("[docs](https://example.org/a_(b))", "[docs](<https://example.org/a_%28b%29>)"),
        ("[a_b](https://example.org/)", "a\\_b (<https://example.org/>)"),
        ("[https://a.example](https://b.example)", "<https://a.example> (<https://b.example>)"),
        ("(see https://example.org/a_b_(c)).", "(see <https://example.org/a_b_(c)>)."),
        ("见https://example.org/a，然后", "见<https://example.org/a>，然后"),
        ("[write](mailto:a@example.org)", "write (mailto:a@example.org)"),
    ],
)
def test_everyday_markdown(source, content):
    assert render(parse(source)) == content


@pytest.mark.parametrize(
    "source",
    [f"```{'x' * 1900}\n{'code ' * 900}\n```", f"[label](https://example.org/{'a' * 3000})", "`" + "x" * 5000 + "`"],
    ids=["long fence line", "long address", "long code span"],
)
def test_every_part_of_an_awkward_answer_fits(source):
    body = parse(source)
    parts = split(body, fits, MAX_LENGTH)
    assert all(map(fits, parts))
    assert without_whitespace("".join(ParsedMessage(render(part)).text for part in parts)) == without_whitespace(
        body.text
    )


def test_buttons_are_packed_into_what_discord_takes():
    buttons = tuple((RenderedButton("😀" * 50, "/same"),) for _ in range(12))
    rows = [row["components"] for row in render_message(OutgoingMessage(StyledText("Pick"), buttons))["components"]]
    assert [len(row) for row in rows] == [5, 5, 2]
    assert len({button["custom_id"] for row in rows for button in row}) == 12
    assert rows[0][0]["label"] == "😀" * 39 + "…"
