"""Writes styled text in Discord's Markdown.

That dialect is matched by regular expressions and nests badly, so each run of one style is marked up alone, and
no mark but a code block's crosses a line.
"""

import re
from collections.abc import Iterator
from itertools import chain, count
from typing import Any
from urllib.parse import quote

from core.base.text import Style
from core.platforms.adapter import OutgoingMessage, RenderedButton
from core.platforms.styled import StyledText
from core.platforms.types import ButtonStyle

MAX_LENGTH = 2000
MAX_URL_LENGTH = 1500  # a longer one would leave a message no room for its label
_ZERO_WIDTH_SPACE = "\u200b"  # of no width: keeps marks apart
_MAX_ROWS = _MAX_BUTTONS_PER_ROW = 5
_NO_LINK_PREVIEWS = 1 << 2  # for a preview, Discord fetches whatever address the model wrote
_BUTTON_STYLES = {ButtonStyle.PLAIN: 2, ButtonStyle.GOOD: 3, ButtonStyle.DANGER: 4}
_EMPHASES = ((Style.ITALIC, "*"), (Style.BOLD, "**"), (Style.STRIKE, "~~"))

_URL_TERMINATORS = r"\s<>*`|\\。，、：；！？（）「」"
_URL = re.compile(rf"""(https?://[^{_URL_TERMINATORS}]*[^{_URL_TERMINATORS}.,:;!?"'\]])""")
_MARKUP = re.compile(
    r"[\\*_~|`\[#]|<(?!\s)|@(?=everyone|here)|:(?=[\w+-]+:|//)"  # anywhere
    r"|^\s*[->+]|^\s*\d+\.(?!\d)"  # at the start of a line
)
_BAD_LABEL = re.compile(r"[\\*_~|`\[\]<@\u2600-\u27bf\U0001f000-\U0001faff]|://|:[\w+-]+:")
_Styles = dict[Style, str]


def render_message(message: OutgoingMessage) -> dict[str, Any]:
    """For a send or an edit: an edit inherits none of these."""
    content = render(message.body)
    return {
        "content": content if content.strip() else _ZERO_WIDTH_SPACE,
        "components": _render_buttons(message.buttons),
        "allowed_mentions": {"parse": []},
        "flags": _NO_LINK_PREVIEWS,
    }


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def truncate(text: str, limit: int) -> str:
    if utf16_length(text) <= limit:
        return text
    return text.encode("utf-16-le", "surrogatepass")[: 2 * limit - 2].decode("utf-16-le", "ignore") + "…"


def render(body: StyledText) -> str:
    return "\n".join(map(_render_line, _split_lines(body)))


def _render_line(runs: list[tuple[str, _Styles]]) -> str:
    line = heading = _heading_prefix(runs)
    for text, styles in runs:
        piece = _render_span(text, styles | {Style.BOLD: ""} if Style.HEADING in styles and not heading else styles)
        would_merge = line.endswith(("*", "~", "`")) and piece.startswith(("*", "~", "`"))
        line += _ZERO_WIDTH_SPACE + piece if would_merge else piece
    if heading and line.rstrip().endswith("#"):  # Discord would take it for the heading's closing mark
        line += _ZERO_WIDTH_SPACE
    return "> " + line.replace("\n", "\n> ") if Style.QUOTE in runs[0][1] else line


def _heading_prefix(runs: list[tuple[str, _Styles]]) -> str:
    """Discord has three levels, and only for whole lines. Any other heading is shown in bold."""
    level = runs[0][1].get(Style.HEADING, "")
    is_whole = all(Style.HEADING in styles and Style.BLOCK not in styles for _, styles in runs)
    has_text = any(text.strip() for text, _ in runs)
    return "#" * int(level) + " " if level in ("1", "2", "3") and is_whole and has_text else ""


def _split_lines(body: StyledText) -> Iterator[list[tuple[str, _Styles]]]:
    line: list[tuple[str, _Styles]] = []
    for text, styles in _split_spans(body):
        for index, piece in enumerate([text] if Style.BLOCK in styles else text.split("\n")):
            if index:
                yield line or [("", styles)]
                line = []
            if piece:
                line.append((piece, styles))
    yield line or [("", {})]


def _split_spans(body: StyledText) -> Iterator[tuple[str, _Styles]]:
    """Stretches of one style. Code and links take no styles inside them, so that each stays one piece."""
    marks, whole_until = [], 0
    for mark in body.marks:
        if mark.start >= whole_until:
            marks.append(mark)
            if mark.style in (Style.BLOCK, Style.CODE, Style.LINK):
                whole_until = mark.end
    for text, styles in StyledText(body.text, tuple(marks)).segments():
        yield text, {style: mark.detail for style, mark in styles.items()}


def _render_span(text: str, styles: _Styles) -> str:
    if not (core := text.strip()):
        return text
    if Style.BLOCK in styles:
        language = styles[Style.BLOCK] if re.fullmatch(r"[A-Za-z0-9_+.#-]{1,32}", styles[Style.BLOCK]) else ""
        return f"```{language}\n{re.sub('`(?=``)|(?<=``)(?=`)', _append_zero_width_space, text)}\n```"
    before, _, after = text.partition(core)
    if Style.CODE in styles:
        return _add_emphasis(_render_code(text), styles)
    return (
        before
        + _add_emphasis(_render_link(core, styles[Style.LINK]) if Style.LINK in styles else _escape_text(core), styles)
        + after
    )


def _append_zero_width_space(match: re.Match[str]) -> str:
    return match[0] + _ZERO_WIDTH_SPACE


def _add_emphasis(markup: str, styles: _Styles) -> str:
    """Discord looks for the closing mark even inside code and addresses, so one that holds it goes without."""
    if not styles:
        return markup
    is_verbatim = Style.CODE in styles
    for style, mark in _EMPHASES:
        if style not in styles or (is_verbatim and re.search(r"[*\\]", markup.strip("*"))):
            continue
        if style is not Style.STRIKE:
            markup = mark + markup + mark
        elif "~~" not in markup:
            markup = mark + markup + _ZERO_WIDTH_SPACE * markup.endswith("~") + mark
    return markup


def _render_code(text: str) -> str:
    if "`" not in text:
        return f"`{text}`"
    return f"``{re.sub('^(?=`)|`(?=`|$)', _append_zero_width_space, text)}``"


def _render_link(label: str, address: str) -> str:
    """Discord shows the raw markup of a link that is not to the web, or whose label has an address, marks or emoji."""
    if label in (address, address.removeprefix("mailto:")):
        return _escape_text(label)
    target = quote(address, safe="%/:?#@!$&+,;=", errors="replace")
    if len(target) > MAX_URL_LENGTH:
        return _escape_text(label)
    if _BAD_LABEL.search(label) or not address.startswith(("http://", "https://")):
        return _escape_text(f"{label} ({target})")
    return f"[{label}](<{target}>)"


def _escape_text(text: str) -> str:
    """A backslash would become part of an address, so addresses are fenced off instead."""
    pieces = _URL.split(text)
    for index in range(1, len(pieces), 2):
        address = pieces[index]
        end = len(address.rstrip(")")) + min(address.count("("), len(address) - len(address.rstrip(")")))
        pieces[index], pieces[index + 1] = address[:end], address[end:] + pieces[index + 1]
    return "".join(
        f"<{piece}>" if index % 2 else _MARKUP.sub(_escape_match, piece) for index, piece in enumerate(pieces)
    )


def _escape_match(match: re.Match[str]) -> str:
    return f"{match[0][:-1]}\\{match[0][-1]}"


def _render_buttons(keys: tuple[tuple[RenderedButton, ...], ...]) -> list[dict[str, Any]]:
    rows = [row for row in keys if row]
    if len(rows) > _MAX_ROWS or any(len(row) > _MAX_BUTTONS_PER_ROW for row in rows):
        every = tuple(chain(*rows))
        rows = [every[start : start + _MAX_BUTTONS_PER_ROW] for start in range(0, len(every), _MAX_BUTTONS_PER_ROW)][
            :_MAX_ROWS
        ]
    taken: set[str] = set()

    def button(key: RenderedButton) -> dict[str, Any]:
        # Discord refuses two buttons with one id. The spaces come off when one is pressed.
        taken.add(action := next(padded for n in count() if (padded := key.action + " " * n) not in taken))
        return {"type": 2, "style": _BUTTON_STYLES[key.tone], "label": truncate(key.label, 80), "custom_id": action}

    return [{"type": 1, "components": [button(key) for key in row]} for row in rows]
