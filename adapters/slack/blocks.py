"""Draws a page as rich-text blocks. Their text is never parsed, so nothing in it can become markup or a ping."""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from core.chat.adapter import Key, Page
from core.chat.vocabulary import Tone
from core.delivery.styled import Mark, Styled
from core.text import Style, shortened

# Slack refuses blocks at about 13,000 characters, their JSON included. The rest is for buttons.
BODY_BYTES = 10_000
LONGEST_URL = 3000
_LEAST_MARK_BYTES = 75  # a styled element, and the plain one after it
_NOTIFICATION_CHARACTERS = 700  # even if each is escaped, `text` stays under the 4,000 of an edit
_LABEL_CHARACTERS = 75
_BUTTONS_A_ROW = 25

_FLAGS = {Style.BOLD: "bold", Style.HEADING: "bold", Style.ITALIC: "italic", Style.STRIKE: "strike", Style.CODE: "code"}
_TONES = {Tone.GOOD: {"style": "primary"}, Tone.DANGER: {"style": "danger"}, Tone.PLAIN: {}}
# Slack links no bare address in rich text. Closing punctuation is left out, unless the address opened it.
_BARE_URL = re.compile(r"(https?://(?:[\w#$%&*+,./:;=?@!~-]|\([\w%.,-]*\)){1,2000}(?<![.,:;?!*]))")


@dataclass(frozen=True)
class Run:
    """A stretch of text with one look."""

    text: str
    flags: frozenset[str]
    url: str
    block: Mark | None
    quoted: bool


def runs(body: Styled) -> Iterator[Run]:
    for text, marks in body.stretches():
        flags = frozenset(_FLAGS[style] for style in marks if style in _FLAGS)
        url = marks[Style.LINK].detail if Style.LINK in marks else ""
        url = url if len(url) <= LONGEST_URL else ""
        yield Run(text, flags, url, marks.get(Style.BLOCK), Style.QUOTE in marks)


def fits(body: Styled) -> bool:
    if len(body.text) + _LEAST_MARK_BYTES * len(body.marks) > BODY_BYTES:  # splitting asks often, and drawing is slow
        return False
    drawn = json.dumps(_rich_text(body), ensure_ascii=False, separators=(",", ":"))
    return len(drawn.encode(errors="replace")) <= BODY_BYTES


def message(page: Page) -> dict[str, Any]:
    """The arguments that show `page`. Beside blocks, `text` is only what a notification shows."""
    rows = [row[at : at + _BUTTONS_A_ROW] for row in page.keys for at in range(0, len(row), _BUTTONS_A_ROW)]
    actions = [{"type": "actions", "elements": [_button(*each) for each in enumerate(row)]} for row in rows]
    text = html.escape(page.body.text[:_NOTIFICATION_CHARACTERS], quote=False)
    return {"text": text, "blocks": [_rich_text(page.body), *actions]}


def text_in(element: dict[str, Any]) -> str:
    """The words of a rich-text block that was drawn here."""
    separator = "\n" if element["type"] == "rich_text" else ""
    return element.get("text") or element.get("url") or separator.join(map(text_in, element.get("elements", ())))


def _rich_text(body: Styled) -> dict[str, Any]:
    boxes: list[dict[str, Any]] = []
    for (block, quoted), group in groupby(runs(body), lambda run: (run.block, run.quoted)):
        if block:
            code = "".join(run.text for run in group)
            box: dict[str, Any] = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": code}]}
            box |= ({"language": block.detail} if block.detail else {}) | ({"border": 1} if quoted else {})
        else:
            # The edge of a box is itself a line break.
            elements = [each for at, run in enumerate(group) for each in _inline(run, bool(boxes) and at == 0)]
            box = {"type": "rich_text_quote" if quoted else "rich_text_section", "elements": elements}
        boxes.append(box)
    return {"type": "rich_text", "elements": [box for box in boxes if box["elements"]]}


def _inline(run: Run, follows_edge: bool) -> Iterator[dict[str, Any]]:
    text = run.text.removeprefix("\n") if follows_edge else run.text
    style = {"style": dict.fromkeys(sorted(run.flags), True)} if run.flags else {}
    pieces = [text] if run.url or "code" in run.flags else _BARE_URL.split(text)
    for index, piece in enumerate(pieces):
        url = piece if index % 2 and len(piece) <= LONGEST_URL else run.url
        if piece:
            yield (
                {"type": "link", "url": url, "text": piece, **style}
                if url
                else {"type": "text", "text": piece, **style}
            )


def _button(position: int, key: Key) -> dict[str, Any]:
    text = {"type": "plain_text", "text": shortened(key.label, _LABEL_CHARACTERS), "emoji": False}
    return {"type": "button", "action_id": f"key{position}", "text": text, "value": key.action, **_TONES[key.tone]}
