"""Renders a growing text as Markdown for Slack's streams, which are append-only.

Each addition is complete Markdown, except for an open code fence. Invisible word joiners keep delimiters from merging,
and keep text from being read as a mention or a link: a stream has no option to stop Slack from fetching a link's
preview. They disappear, and the links appear, when the finished answer replaces the stream.
"""

import re
from dataclasses import dataclass

from adapters.slack.blocks import TextSpan, split_spans
from core.platforms.styled import StyledText

_JOINER = "\u2060"
_CODE_ESCAPES = str.maketrans({char: char + _JOINER for char in "<@`:."})
_PROSE_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "\\`*_~[]&|"} | {"<": "&lt;"} | {char: char + _JOINER for char in "@:."}
)
_OPENS_A_BLOCK = re.compile(r"[ \t#>+=:\d-]")


def encode_key(key: str) -> str:
    """Encode a send's key as invisible characters, because a stream carries no metadata until it has ended."""
    return "".join(chr(0x2061 + (byte >> shift & 3)) for byte in key.encode()[-8:] for shift in (0, 2, 4))


@dataclass(frozen=True)
class StreamContent:
    """What a stream holds so far."""

    text: str = ""
    markdown: str = ""
    fenced: bool = False  # it ends inside a code block

    def extend_to(self, body: StyledText) -> "StreamContent":
        """Return the content with the rest of `body` appended. `body` must start with `self.text`."""
        pieces = [self.markdown]
        fenced = self.fenced
        at_line_start = not self.markdown or self.markdown.endswith("\n")
        for span in split_spans(body.slice(len(self.text), len(body.text))):
            text = span.text.replace("\r", "")
            if span.block:
                piece = text.translate(_CODE_ESCAPES)
                if not fenced:
                    line_break = "" if at_line_start else "\n"
                    piece = f"{line_break}```{span.block.detail}\n{piece}"
            elif fenced:
                piece = "\n```\n" + _render_prose(text.removeprefix("\n"), span, at_line_start=True)
            else:
                piece = _render_prose(text, span, at_line_start=at_line_start)
            pieces.append(piece)
            fenced = bool(span.block)
            if piece:
                at_line_start = piece.endswith("\n")
        return StreamContent(body.text, "".join(pieces), fenced)


def _render_prose(text: str, span: TextSpan, *, at_line_start: bool) -> str:
    lines = []
    for index, line in enumerate(text.split("\n")):
        if not line:
            lines.append("")
            continue
        prefix = ""
        if index > 0 or at_line_start:
            if span.quoted:
                prefix += "> "
            if _OPENS_A_BLOCK.match(line):
                prefix += _JOINER
        lines.append(prefix + _render_line(line, span))
    return "\n".join(lines)


def _render_line(line: str, span: TextSpan) -> str:
    text = f"{_JOINER}`{_escape_inline_code(line)}`" if "code" in span.flags else line.translate(_PROSE_ESCAPES)
    bold = "**" if "bold" in span.flags else ""
    italic = "*" if "italic" in span.flags else ""
    strike = "~~" if "strike" in span.flags else ""
    for delimiter in (bold + italic, strike):
        if delimiter:
            text = f"{_JOINER}{delimiter}{_JOINER}{text}{_JOINER}{delimiter}"
    return text


def _escape_inline_code(code: str) -> str:
    """Escape code. If it has backticks, separate them with joiners and add a second enclosing backtick."""
    return f"`{_JOINER}{code.translate(_CODE_ESCAPES)}`" if "`" in code else code.translate(_CODE_ESCAPES)
