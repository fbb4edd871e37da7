"""Renders messages as rich-text blocks. Slack never parses their text, so it cannot become markup or a mention."""

import html
import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from core.base.text import Style, truncate
from core.platforms.adapter import OutgoingMessage, RenderedButton
from core.platforms.styled import Mark, StyledText
from core.platforms.types import ButtonStyle

# Slack rejects blocks at about 13,000 characters, their JSON included. The rest is for buttons.
MAX_BODY_BYTES = 10_000
MAX_URL_LENGTH = 3000
_MIN_MARK_BYTES = 75  # a styled element, and the plain one after it
_MAX_NOTIFICATION_LENGTH = 700  # even if each is escaped, `text` stays under the 4,000 of an edit
_MAX_LABEL_LENGTH = 75
_MAX_BUTTONS_PER_ROW = 25

_FLAGS = {Style.BOLD: "bold", Style.HEADING: "bold", Style.ITALIC: "italic", Style.STRIKE: "strike", Style.CODE: "code"}
_BUTTON_STYLES = {
    ButtonStyle.GOOD: {"style": "primary"},
    ButtonStyle.DANGER: {"style": "danger"},
    ButtonStyle.PLAIN: {},
}
# Slack does not link bare URLs in rich text. Trailing punctuation is excluded, except a balanced parenthesis.
_BARE_URL = re.compile(r"(https?://(?:[\w#$%&*+,./:;=?@!~-]|\([\w%.,-]*\)){1,2000}(?<![.,:;?!*]))")


class TextSpan(NamedTuple):
    """A piece of text with uniform style."""

    text: str
    flags: frozenset[str]
    url: str
    block: Mark | None
    quoted: bool
    user: str  # the id of the person whom it mentions


def split_spans(body: StyledText) -> Iterator[TextSpan]:
    for text, marks in body.segments():
        flags = frozenset(_FLAGS[style] for style in marks if style in _FLAGS)
        url = marks[Style.LINK].detail if Style.LINK in marks else ""
        url = url if len(url) <= MAX_URL_LENGTH else ""
        user = marks[Style.MENTION].detail if Style.MENTION in marks else ""
        yield TextSpan(text, flags, url, marks.get(Style.BLOCK), Style.QUOTE in marks, user)


def fits(body: StyledText) -> bool:
    # Try a lower bound first, because splitting calls this often and rendering is slow.
    if len(body.text) + _MIN_MARK_BYTES * len(body.marks) > MAX_BODY_BYTES:
        return False
    rendered = json.dumps(_render_rich_text(body), ensure_ascii=False, separators=(",", ":"))
    return len(rendered.encode(errors="replace")) <= MAX_BODY_BYTES


def render_message(message: OutgoingMessage) -> dict[str, Any]:
    """Return the API arguments for a message. When there are blocks, `text` appears only in notifications."""
    rows = [
        row[start : start + _MAX_BUTTONS_PER_ROW]
        for row in message.buttons
        for start in range(0, len(row), _MAX_BUTTONS_PER_ROW)
    ]
    actions = [
        {"type": "actions", "elements": [_render_button(index, button) for index, button in enumerate(row)]}
        for row in rows
    ]
    text = html.escape(message.body.text[:_MAX_NOTIFICATION_LENGTH], quote=False)
    return {"text": text, "blocks": [_render_rich_text(message.body), *actions]}


def extract_text(element: object) -> str:
    """Return the text of a rich-text block that this module rendered, in the markup of a message's `text` field."""
    match element:  # a shared message may only claim to be the bot's, so it can have any shape
        case {"type": "user", "user_id": user}:
            return f"<@{user}>"
        case {"text": str(text)} if text:
            return html.escape(text, quote=False)
        case {"url": str(url)} if url:
            return html.escape(url, quote=False)
        case {"type": kind, "elements": list(children)}:
            return ("\n" if kind == "rich_text" else "").join(map(extract_text, children))
    return ""


def _render_rich_text(body: StyledText) -> dict[str, Any]:
    sections: list[dict[str, Any]] = []
    for (block, quoted), spans in groupby(split_spans(body), lambda span: (span.block, span.quoted)):
        section: dict[str, Any]
        if block:
            code = "".join(span.text for span in spans)
            section = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": code}]}
            if block.detail:
                section["language"] = block.detail
            if quoted:
                section["border"] = 1
        else:
            elements: list[dict[str, Any]] = []
            for index, span in enumerate(spans):
                elements += _render_span(span, follows_section=bool(sections) and index == 0)
            section = {"type": "rich_text_quote" if quoted else "rich_text_section", "elements": elements}
        sections.append(section)
    return {"type": "rich_text", "elements": [section for section in sections if section["elements"]]}


def _render_span(span: TextSpan, *, follows_section: bool) -> Iterator[dict[str, Any]]:
    if span.user:
        yield {"type": "user", "user_id": span.user}
        return
    text = span.text.removeprefix("\n") if follows_section else span.text  # a new section already starts a new line
    style = {"style": dict.fromkeys(sorted(span.flags), True)} if span.flags else {}
    pieces = [text] if span.url or "code" in span.flags else _BARE_URL.split(text)  # the odd-numbered ones are URLs
    for index, piece in enumerate(pieces):
        if not piece:
            continue
        url = piece if index % 2 and len(piece) <= MAX_URL_LENGTH else span.url
        if url:
            yield {"type": "link", "url": url, "text": piece, **style}
        else:
            yield {"type": "text", "text": piece, **style}


def _render_button(position: int, button: RenderedButton) -> dict[str, Any]:
    text = {"type": "plain_text", "text": truncate(button.label, _MAX_LABEL_LENGTH), "emoji": False}
    return {
        "type": "button",
        "action_id": f"key{position}",
        "text": text,
        "value": button.action,
        **_BUTTON_STYLES[button.tone],
    }
