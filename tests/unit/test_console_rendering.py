"""Rendering for the terminal: wrapping, tables, control characters and append-only output."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from adapters.console.rendering import TerminalRenderer
from adapters.console.scrollback import Scrollback
from core.delivery.markdown import parse
from core.delivery.partial_markdown import complete_markdown
from core.platforms.adapter import OutgoingMessage
from core.platforms.styled import StyledText
from core.settings.chat import ChatSettings

STYLE = re.compile(r"\x1b\[[\d;]*m")
ANSWER = """# Plan

Some **bold** words, and a [link](https://example.com/a).

- one that is long enough to need a second row
- two
  - inner

```python
def greet():

    return "a line of code that is much too long for a narrow window"
```

| Name | 城市 | Notes |
|---|---|---|
| Ana | 北京 | likes notes that need wrapping |
| Ben | 東京 | |

> quoted
>
> twice

这是一个很长的中文句子，用来测试终端里的换行是否正确。"""


def rendered(source, width=80, **options):
    return STYLE.sub("", TerminalRenderer("default", coloured=True).render(parse(source), width, **options))


@pytest.mark.parametrize("width", [16, 30, 80])
def test_every_line_fits_and_nothing_is_cut(width):
    text = rendered(ANSWER, width)
    assert max(map(cell_len, text.splitlines())) <= width
    squeezed = "".join(text.split())
    for words in ("toolongforanarrowwindow", "link(https://example.com/a).", "换行是否正确。", "東京", "▎twice"):
        assert words in squeezed


def test_list_items_are_indented_and_tables_fit_the_width():
    assert rendered("- one two three four", 12) == "• one two\n  three four\n"
    table = "| A | B |\n|---|---|\n| 北京 | one two three |"
    assert rendered(table, 16).splitlines()[2:] == ["北京  one two", "      three"]
    assert rendered(table, 15) == "A: 北京\nB: one two\nthree\n"


def test_printed_code_is_left_in_whole_lines_to_be_copied():
    line = "echo " + "word " * 30 + "end"
    assert rendered(f"```sh\n{line}\n```", 20, whole_code=True) == f"  {line}\n"


PIECES = ["\x1b[2J", "\x9b", "\x07", "\r", "\x08", "\u202e", "\n", "\n\n", "```sh\n", "`", "**", "> ", "- ", "a", " "]


@settings(max_examples=80)
@given(st.lists(st.sampled_from([*PIECES, "[a](https://a/&#27;c)", "|a|b|\n|-|-|\n|", "[red]"]), max_size=14))
def test_no_text_can_send_control_characters(pieces):
    assert rendered("".join(pieces), 20).replace("\n", "").isprintable()


def test_a_streamed_answer_is_printed_once_and_as_a_whole_one_would_be():
    renderer, printed = TerminalRenderer("default", coloured=True), []
    scrollback = Scrollback(lambda message, continues: printed.append(renderer.render(message.body, 40)))
    for end in range(1, len(ANSWER)):
        if (body := parse(complete_markdown(ANSWER[:end]))).text:
            scrollback.show(OutgoingMessage(body, unfinished=True, slot="run:1:0"))
    scrollback.show(OutgoingMessage(parse(ANSWER), slot="run:1:0"))
    assert len(printed) > 5
    assert "".join(printed) == renderer.render(parse(ANSWER), 40)
    assert not scrollback.unfinished


def test_an_edit_prints_only_its_new_lines():
    printed = []
    scrollback = Scrollback(lambda message, continues: printed.append(message.body.text))
    for text in ("rm x\nMay I?", "rm x\nDenied.", "rm x\nDenied."):
        scrollback.show(OutgoingMessage(StyledText(text), slot="question:1"))
    assert printed == ["rm x\nMay I?", "Denied."]


def test_the_terminal_has_defaults_of_its_own_and_display_streaming_applies_only_to_it():
    chat = ChatSettings.model_validate(
        {"display": {"streaming": False, "platforms": {"cli": {"tool_progress": "new"}}}}
    )
    console, telegram = chat.display_for("console"), chat.display_for("telegram")
    assert (console.streaming, console.tool_progress, console.show_reasoning, console.tool_preview_length) == (
        False,
        "new",
        True,
        0,
    )
    assert (telegram.streaming, telegram.tool_progress, telegram.show_reasoning) == (None, "off", False)
