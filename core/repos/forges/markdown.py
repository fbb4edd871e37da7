"""Keeps text from being read as a forge's Markdown."""

import re
import textwrap

_LINE_LENGTH = 100


def as_plain_text(text: str) -> str:
    """Return the text in a code block.

    As Markdown it could mention people, load images from anywhere, and on GitLab run quick actions such as `/merge`.
    """
    wrapper = textwrap.TextWrapper(_LINE_LENGTH, break_long_words=False, break_on_hyphens=False)
    wrapped = "\n".join(map(wrapper.fill, text.splitlines()))
    wrapped = re.sub("`{3,}", "``", wrapped)  # not every forge's parser honours a longer fence
    return f"```text\n{wrapped}\n```"
