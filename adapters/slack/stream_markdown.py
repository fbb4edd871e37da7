"""Writes a growing text as the Markdown that Slack's streams take, which can only be added to.

Each addition is complete in itself, apart from an open code fence. Invisible word joiners keep delimiters from
merging, and keep anything from reading as a mention. They go when the finished answer replaces the stream.
"""

import re
from dataclasses import dataclass
from urllib.parse import quote

from adapters.slack.blocks import TextSpan, split_spans
from core.platforms.styled import StyledText

_JOINER = "\u2060"
_CODE_ESCAPES = str.maketrans({char: char + _JOINER for char in "<@`"})
_PROSE_ESCAPES = str.maketrans({char: "\\" + char for char in "\\`*_~[]&|"} | {"<": "&lt;", "@": "@" + _JOINER})
_OPENS_A_BLOCK = re.compile(r"[ \t#>+=:\d-]")


def encode_key(key: str) -> str:
    """An invisible spelling of a send's key, since a stream carries no metadata until it has ended."""
    return "".join(chr(0x2061 + (byte >> shift & 3)) for byte in key.encode()[-8:] for shift in (0, 2, 4))


@dataclass(frozen=True)
class StreamContent:
    """What a stream holds so far."""

    text: str = ""
    markdown: str = ""
    fenced: bool = False

    def extend_to(self, body: StyledText) -> "StreamContent":
        """`body` must start with `text`."""
        pieces, fenced = [self.markdown], self.fenced
        fresh_line = not self.markdown or self.markdown.endswith("\n")
        for run in split_spans(body.slice(len(self.text), len(body.text))):
            text = run.text.replace("\r", "")
            if run.block:
                opening = "" if fenced else ("" if fresh_line else "\n") + f"```{run.block.detail}\n"
                piece = opening + text.translate(_CODE_ESCAPES)
            elif fenced:
                piece = "\n```\n" + _render_prose(text.removeprefix("\n"), run, fresh_line=True)
            else:
                piece = _render_prose(text, run, fresh_line=fresh_line)
            pieces.append(piece)
            fenced, fresh_line = bool(run.block), piece.endswith("\n") if piece else fresh_line
        return StreamContent(body.text, "".join(pieces), fenced)


def _render_prose(text: str, run: TextSpan, *, fresh_line: bool) -> str:
    lines = []
    for index, line in enumerate(text.split("\n")):
        lead = ""
        if line and (index or fresh_line):
            lead = ("> " if run.quoted else "") + (_JOINER if _OPENS_A_BLOCK.match(line) else "")
        lines.append(lead + (_render_line(line, run) if line else ""))
    return "\n".join(lines)


def _render_line(line: str, run: TextSpan) -> str:
    text = f"{_JOINER}`{_escape_inline_code(line)}`" if "code" in run.flags else line.translate(_PROSE_ESCAPES)
    stars = "*" * (2 * ("bold" in run.flags) + ("italic" in run.flags))
    for delimiter in filter(None, (stars, "~~" * ("strike" in run.flags))):
        text = f"{_JOINER}{delimiter}{_JOINER}{text}{_JOINER}{delimiter}"
    return f"{_JOINER}[{text}]({quote(run.url, safe='/:?#&=%+,;', errors='replace')})" if run.url else text


def _escape_inline_code(code: str) -> str:
    """Single backticks inside are spaced apart, so two of them can enclose it."""
    return f"`{_JOINER}{code.translate(_CODE_ESCAPES)}`" if "`" in code else code.translate(_CODE_ESCAPES)
