"""Plain text with entities. Nothing is parsed on Telegram's side, so nothing needs escaping."""

import re
from dataclasses import replace
from typing import Any

from core.chat.adapter import Page
from core.chat.vocabulary import Tone
from core.delivery.styled import Mark, Styled
from core.text import Style

MOST_UNITS = 4096
MOST_ENTITIES = 100  # any more lose their style in silence

_TYPES = {
    Style.BOLD: "bold",
    Style.HEADING: "bold",
    Style.ITALIC: "italic",
    Style.STRIKE: "strikethrough",
    Style.CODE: "code",
    Style.BLOCK: "pre",
    Style.LINK: "text_link",
    Style.QUOTE: "blockquote",
}
_DETAILS = {Style.BLOCK: "language", Style.LINK: "url"}
_TONES = {Tone.GOOD: "success", Tone.DANGER: "danger"}
_LINKABLE = re.compile(r"https?://[\w-]+(\.[\w-]+)+(:[1-9]\d{0,3})?([/?#]|$)")


def fits(body: Styled) -> bool:
    return len(body.marks) <= MOST_ENTITIES and units(_without_bad_links(body).text) <= MOST_UNITS


def content(body: Styled) -> dict[str, Any]:
    body, entities = _without_bad_links(body), []
    outer: list[Mark] = []
    for mark in body.marks:
        outer = [each for each in outer if each.end > mark.start]
        if not any(_forbids(each.style, mark.style) for each in outer):
            offset, length = units(body.text[: mark.start]), units(body.text[mark.start : mark.end])
            detail = {_DETAILS[mark.style]: mark.detail} if mark.detail and mark.style in _DETAILS else {}
            entities.append({"type": _TYPES[mark.style], "offset": offset, "length": length, **detail})
        outer.append(mark)
    return {"text": body.text, "entities": entities or None, "parse_mode": None}


def message(page: Page) -> dict[str, Any]:
    keyboard = [
        [{"text": key.label, "callback_data": key.action, "style": _TONES.get(key.tone)} for key in row]
        for row in page.keys
    ]
    return content(page.body) | {
        "reply_markup": {"inline_keyboard": keyboard} if keyboard else None,
        "link_preview_options": {"is_disabled": True},  # or Telegram would fetch an address that a model chose
    }


def _without_bad_links(body: Styled) -> Styled:
    """Telegram refuses a whole message for one link to such as `localhost`, so those addresses are written out."""
    for index, link in reversed(list(enumerate(body.marks))):
        if link.style is Style.LINK and not _LINKABLE.match(link.detail):
            is_shown = body.text[link.start : link.end] == link.detail.removeprefix("mailto:")
            rest = Styled(body.text, body.marks[:index] + body.marks[index + 1 :])
            body = rest if is_shown else _inserted(rest, link.end, f" ({link.detail})")
    return body


def _inserted(body: Styled, at: int, text: str) -> Styled:
    marks = (
        replace(mark, start=mark.start + len(text) * (mark.start >= at), end=mark.end + len(text) * (mark.end > at))
        for mark in body.marks
    )
    return Styled(body.text[:at] + text + body.text[at:], tuple(marks))


def _forbids(outer: Style, inner: Style) -> bool:
    return outer in (Style.CODE, Style.BLOCK) or outer is inner is Style.QUOTE


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
