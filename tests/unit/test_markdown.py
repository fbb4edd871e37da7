import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adapters.telegram import rendering
from core.base.secrets import Secrets
from core.base.text import Markdown, Style
from core.delivery.localize import Localizer
from core.delivery.markdown import parse
from core.delivery.partial_markdown import complete_markdown
from core.delivery.splitting import split
from core.platforms.styled import StyledText
from tests.world.telegram_api import checked_content

PIECES = [*"*_`~[]()|>#-\\<&\n ", "**", "```", "~~", "\n\n", "- ", "1. ", "](https://e.com)", "word", "字", "😀"]
markdown = st.lists(st.sampled_from(PIECES), max_size=80).map("".join) | st.text(max_size=80)

ARTICLE = """## Plan

Use **bold with _italic_ inside**, ***both***, ~~old~~ and `code` or ``a`b``, then [the page](https://e.com/a).

- one *item*
- 中文**粗体**字

| name | size |
|------|------|
| a    | 1    |

```python
x = 1
```

Done."""


def without_whitespace(text):
    return re.sub(r"\s", "", text)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("List<int> and <div>x</div>", "List<int> and <div>x</div>"),
        ("a || b || c", "a || b || c"),
        ("- a\n  - b\n\n3. c\n4. d", "• a\n  • b\n\n3. c\n4. d"),
        ("[ana](tg://user?id=1)", "ana (tg://user?id=1)"),
        ("- [x] done", "• ☑ done"),
        ("Sources:\n\n[1]: https://a.org\n[2]: https://b.org", "Sources:\n\n[1]: https://a.org\n[2]: https://b.org"),
        ("Sée [A].\n\n[a]: https://a.org\n[2]: <b> 'B'\n[a]: c\n\nEnd", "Sée A.\n\n[2]: <b> 'B'\n[a]: c\n\nEnd"),
        ("> [1]: a\n>\n> b", "[1]: a\n\nb"),
        ("- [Answer]: 42", "• [Answer]: 42"),
        ("[![ok](https://e.com/a.png)](https://e.com)", "ok (https://e.com/a.png)"),
        ("|a|b|\n|-|-|\n|long|c|", "a    | b\n---- | -\nlong | c"),
    ],
)
def test_layout(source, text):
    assert parse(source).text == text


def test_no_prefix_of_an_article_shows_a_marker():
    for end in range(len(ARTICLE)):
        styled = parse(complete_markdown(ARTICLE[:end]))
        code = {
            at for mark in styled.marks if mark.style in (Style.CODE, Style.BLOCK) for at in range(mark.start, mark.end)
        }
        prose = "".join(char for at, char in enumerate(styled.text) if at not in code)
        assert not re.search(r"[*_`~#|\[\]]", prose), ARTICLE[:end]


@pytest.mark.parametrize("source", ["2 * 3 is six", "snake_case_name here", "a*b is c", "```\n**x", "\\*not"])
def test_completion_leaves_characters_that_are_not_markers(source):
    assert complete_markdown(source) == source


@given(markdown, st.integers(1, 60))
def test_any_text_cut_anywhere_is_valid_on_telegram_and_loses_nothing(source, limit):
    for body in (parse(source), parse(complete_markdown(source))):
        parts = split(body, lambda part: len(part.text) <= limit, limit)
        assert without_whitespace("".join(part.text for part in parts)) == without_whitespace(body.text)
        shown_as_code = ""
        for part in parts:
            assert len(part.text) <= limit
            content = rendering.render_text(part)
            shown_as_code += checked_content(content["text"], json.dumps(content["entities"] or []), "{}")[1]
        code = (body.text[mark.start : mark.end] for mark in body.marks if mark.style in (Style.CODE, Style.BLOCK))
        assert without_whitespace(shown_as_code) == without_whitespace("".join(code))


@given(
    st.lists(st.sampled_from(["word ", "字。", "\n", "\n\n", "end. "]), max_size=200).map("".join), st.integers(0, 600)
)
def test_a_growing_text_keeps_its_finished_parts(text, end):
    def parts(source, cache=None):
        return [part.text for part in split(StyledText(source), lambda part: len(part.text.encode()) <= 40, 40, cache)]

    cache = {}
    finished = parts(text[:end], cache)[:-1]
    assert parts(text, cache) == parts(text)
    assert parts(text)[: len(finished)] == finished


def test_no_preview_shows_the_start_of_a_secret():
    secrets = Secrets()
    secrets.add([secret := "3f9a1c77-5e0b-4d2a"])
    source = f"The key is `{secret}`."
    for end in range(len(source) + 1):
        assert "3" not in Localizer("en", secrets).render(Markdown(source[:end], unfinished=True)).text
