"""Draws a page as rich-text blocks. Their text is never parsed, so nothing in it can become markup or a ping."""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from core.base.text import Style, truncate
from core.platforms.adapter import OutgoingMessage, RenderedButton
from core.platforms.styled import Mark, StyledText
from core.platforms.types import ButtonStyle

# Slack refuses blocks at about 13,000 characters, their JSON included. The rest is for buttons.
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
# Slack links no bare address in rich text. Closing punctuation is left out, unless the address opened it.
_BARE_URL = re.compile(r"(https?://(?:[\w#$%&*+,./:;=?@!~-]|\([\w%.,-]*\)){1,2000}(?<![.,:;?!*]))")


@dataclass(frozen=True)
class TextSpan:
    """A stretch of text with one look."""

    text: str
    flags: frozenset[str]
    url: str
    block: Mark | None
    quoted: bool


def split_spans(body: StyledText) -> Iterator[TextSpan]:
    for text, marks in body.segments():
        flags = frozenset(_FLAGS[style] for style in marks if style in _FLAGS)
        url = marks[Style.LINK].detail if Style.LINK in marks else ""
        url = url if len(url) <= MAX_URL_LENGTH else ""
        yield TextSpan(text, flags, url, marks.get(Style.BLOCK), Style.QUOTE in marks)


def fits(body: StyledText) -> bool:
    if len(body.text) + _MIN_MARK_BYTES * len(body.marks) > MAX_BODY_BYTES:  # splitting asks often, and drawing is slow
        return False
    drawn = json.dumps(_render_rich_text(body), ensure_ascii=False, separators=(",", ":"))
    return len(drawn.encode(errors="replace")) <= MAX_BODY_BYTES


def render_message(message: OutgoingMessage) -> dict[str, Any]:
    """The arguments that show `page`. Beside blocks, `text` is only what a notification shows."""
    rows = [
        row[at : at + _MAX_BUTTONS_PER_ROW]
        for row in message.buttons
        for at in range(0, len(row), _MAX_BUTTONS_PER_ROW)
    ]
    actions = [{"type": "actions", "elements": [_render_button(*each) for each in enumerate(row)]} for row in rows]
    text = html.escape(message.body.text[:_MAX_NOTIFICATION_LENGTH], quote=False)
    return {"text": text, "blocks": [_render_rich_text(message.body), *actions]}


def extract_text(element: dict[str, Any]) -> str:
    """The words of a rich-text block that was drawn here."""
    separator = "\n" if element["type"] == "rich_text" else ""
    return element.get("text") or element.get("url") or separator.join(map(extract_text, element.get("elements", ())))


def _render_rich_text(body: StyledText) -> dict[str, Any]:
    boxes: list[dict[str, Any]] = []
    for (block, quoted), group in groupby(split_spans(body), lambda run: (run.block, run.quoted)):
        if block:
            code = "".join(run.text for run in group)
            box: dict[str, Any] = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": code}]}
            box |= ({"language": block.detail} if block.detail else {}) | ({"border": 1} if quoted else {})
        else:
            # The edge of a box is itself a line break.
            elements = [each for at, run in enumerate(group) for each in _render_span(run, bool(boxes) and at == 0)]
            box = {"type": "rich_text_quote" if quoted else "rich_text_section", "elements": elements}
        boxes.append(box)
    return {"type": "rich_text", "elements": [box for box in boxes if box["elements"]]}


def _render_span(run: TextSpan, follows_edge: bool) -> Iterator[dict[str, Any]]:
    text = run.text.removeprefix("\n") if follows_edge else run.text
    style = {"style": dict.fromkeys(sorted(run.flags), True)} if run.flags else {}
    pieces = [text] if run.url or "code" in run.flags else _BARE_URL.split(text)
    for index, piece in enumerate(pieces):
        url = piece if index % 2 and len(piece) <= MAX_URL_LENGTH else run.url
        if piece:
            yield (
                {"type": "link", "url": url, "text": piece, **style}
                if url
                else {"type": "text", "text": piece, **style}
            )


def _render_button(position: int, key: RenderedButton) -> dict[str, Any]:
    text = {"type": "plain_text", "text": truncate(key.label, _MAX_LABEL_LENGTH), "emoji": False}
    return {
        "type": "button",
        "action_id": f"key{position}",
        "text": text,
        "value": key.action,
        **_BUTTON_STYLES[key.tone],
    }
