"""Renders styled text as Discord's Markdown.

Discord parses it with regular expressions, and nested styles often break. So each span of one style is marked up
separately, and only a code block's delimiters cross a line.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any
from urllib.parse import quote

from core.base.text import Style, truncate
from core.platforms.adapter import OutgoingMessage, RenderedButton
from core.platforms.styled import StyledText
from core.platforms.types import ButtonStyle

MAX_LENGTH = 2000  # in UTF-16 code units
MAX_URL_LENGTH = 1500  # a longer one would leave a message no room for its label
_ZERO_WIDTH_SPACE = "\u200b"  # keeps adjacent delimiters from merging
_MAX_ROWS = 5
_MAX_BUTTONS_PER_ROW = 5
_NO_LINK_PREVIEWS = 1 << 2  # to make a preview, Discord would fetch whatever URL the model wrote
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
    """Return the JSON for a send or an edit. An edit inherits none of these fields, so all are always set."""
    content = render(message.body)
    users = list(dict.fromkeys(mark.detail for mark in message.body.marks if mark.style is Style.MENTION))
    return {
        "content": content if content.strip() else _ZERO_WIDTH_SPACE,
        "components": _render_buttons(message.buttons),
        "allowed_mentions": {"parse": [], "users": users} if users else {"parse": []},
        "flags": _NO_LINK_PREVIEWS,
    }


def render(body: StyledText) -> str:
    return "\n".join(map(_render_line, _split_lines(body)))


def _render_line(spans: list[tuple[str, _Styles]]) -> str:
    heading = _heading_prefix(spans)
    line = heading
    for text, styles in spans:
        needs_bold = Style.HEADING in styles and not heading
        piece = _render_span(text, styles | {Style.BOLD: ""} if needs_bold else styles)
        if line.endswith(("*", "~", "`")) and piece.startswith(("*", "~", "`")):
            line += _ZERO_WIDTH_SPACE
        line += piece
    if heading and line.rstrip().endswith("#"):  # Discord would take it for the heading's closing delimiter
        line += _ZERO_WIDTH_SPACE
    _, first_styles = spans[0]
    if Style.QUOTE in first_styles:
        return "> " + line.replace("\n", "\n> ")
    return line


def _heading_prefix(spans: list[tuple[str, _Styles]]) -> str:
    """Return the `#` prefix for a heading, or "".

    Discord has three levels, and only for whole lines; any other heading is shown in bold.
    """
    level = spans[0][1].get(Style.HEADING, "")
    is_whole = all(Style.HEADING in styles and Style.BLOCK not in styles for _, styles in spans)
    has_text = any(text.strip() for text, _ in spans)
    if level in ("1", "2", "3") and is_whole and has_text:
        return "#" * int(level) + " "
    return ""


def _split_lines(body: StyledText) -> Iterator[list[tuple[str, _Styles]]]:
    """Yield the spans of each line. A code block counts as one line."""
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
    """Yield spans of uniform style. Styles inside code and links are dropped, so that each stays one span."""
    marks, unsplittable_end = [], 0
    for mark in body.marks:
        if mark.start >= unsplittable_end:
            marks.append(mark)
            if mark.style in (Style.BLOCK, Style.CODE, Style.LINK):
                unsplittable_end = mark.end
    for text, styles in StyledText(body.text, tuple(marks)).segments():
        yield text, {style: mark.detail for style, mark in styles.items()}


def _render_span(text: str, styles: _Styles) -> str:
    stripped = text.strip()
    if not stripped:
        return text
    if Style.MENTION in styles:
        return f"<@{styles[Style.MENTION]}>"
    if Style.BLOCK in styles:
        language = styles[Style.BLOCK] if re.fullmatch(r"[A-Za-z0-9_+.#-]{1,32}", styles[Style.BLOCK]) else ""
        code = re.sub("`(?=``)|(?<=``)(?=`)", _append_zero_width_space, text)  # three backticks would end the block
        return f"```{language}\n{code}\n```"
    if Style.CODE in styles:
        return _add_emphasis(_render_code(text), styles)
    leading_space, _, trailing_space = text.partition(stripped)
    markup = _render_link(stripped, styles[Style.LINK]) if Style.LINK in styles else _escape_text(stripped)
    return leading_space + _add_emphasis(markup, styles) + trailing_space


def _append_zero_width_space(match: re.Match[str]) -> str:
    return match[0] + _ZERO_WIDTH_SPACE


def _add_emphasis(markup: str, styles: _Styles) -> str:
    """Wrap markup in italic, bold and strikethrough delimiters.

    Discord looks for the closing delimiter even inside code and URLs, so a style is dropped if the text contains one.
    """
    if not styles:
        return markup
    is_code = Style.CODE in styles
    for style, delimiter in _EMPHASES:
        if style not in styles or (is_code and re.search(r"[*\\]", markup.strip("*"))):
            continue
        if style is Style.STRIKE:
            if "~~" in markup:
                continue
            if markup.endswith("~"):
                markup += _ZERO_WIDTH_SPACE
        markup = delimiter + markup + delimiter
    return markup


def _render_code(text: str) -> str:
    if "`" not in text:
        return f"`{text}`"
    return f"``{re.sub('^(?=`)|`(?=`|$)', _append_zero_width_space, text)}``"


def _render_link(label: str, url: str) -> str:
    """Render a masked link, or plain text where Discord would show the raw markup.

    It does so for a link that is not HTTP, or whose label contains a URL, Markdown or an emoji.
    """
    if label in (url, url.removeprefix("mailto:")):
        return _escape_text(label)
    target = quote(url, safe="%/:?#@!$&+,;=", errors="replace")
    if len(target) > MAX_URL_LENGTH:
        return _escape_text(label)
    if _BAD_LABEL.search(label) or not url.startswith(("http://", "https://")):
        return _escape_text(f"{label} ({target})")
    return f"[{label}](<{target}>)"


def _escape_text(text: str) -> str:
    """Escape Markdown with backslashes. URLs go in angle brackets instead, as a backslash would become part of them."""
    pieces = _URL.split(text)  # the odd-numbered pieces are URLs
    for index in range(1, len(pieces), 2):
        url = pieces[index]
        # A closing parenthesis at the end belongs to the URL only if the URL opened it.
        length = len(url.rstrip(")"))
        end = length + min(url.count("("), len(url) - length)
        pieces[index] = url[:end]
        pieces[index + 1] = url[end:] + pieces[index + 1]
    return "".join(
        f"<{piece}>" if index % 2 else _MARKUP.sub(_escape_match, piece) for index, piece in enumerate(pieces)
    )


def _escape_match(match: re.Match[str]) -> str:
    return f"{match[0][:-1]}\\{match[0][-1]}"


def _render_buttons(buttons: tuple[tuple[RenderedButton, ...], ...]) -> list[dict[str, Any]]:
    """Return action rows. Buttons that do not fit their rows are laid out again, and any beyond 25 are dropped."""
    rows = [row for row in buttons if row]
    if len(rows) > _MAX_ROWS or any(len(row) > _MAX_BUTTONS_PER_ROW for row in rows):
        kept = tuple(chain(*rows))[: _MAX_ROWS * _MAX_BUTTONS_PER_ROW]
        rows = [kept[start : start + _MAX_BUTTONS_PER_ROW] for start in range(0, len(kept), _MAX_BUTTONS_PER_ROW)]
    used_ids: set[str] = set()

    def render_button(button: RenderedButton) -> dict[str, Any]:
        custom_id = button.action
        while custom_id in used_ids:  # Discord rejects duplicate ids. The spaces are stripped from a press.
            custom_id += " "
        used_ids.add(custom_id)
        label = truncate(button.label, 80, utf16=True)
        return {"type": 2, "style": _BUTTON_STYLES[button.tone], "label": label, "custom_id": custom_id}

    return [{"type": 1, "components": [render_button(button) for button in row]} for row in rows]
