"""Renders styled text as plain text with entities. Telegram parses none of it, so nothing needs escaping."""

import re
from typing import Any

from adapters.telegram import mentions
from core.base.text import Style, utf16_length
from core.platforms.adapter import OutgoingMessage
from core.platforms.styled import Mark, StyledText
from core.platforms.types import ButtonStyle

MAX_LENGTH = 4096  # in UTF-16 code units
MAX_ENTITIES = 100  # Telegram silently ignores any beyond this

_ENTITY_TYPES = {
    Style.BOLD: "bold",
    Style.HEADING: "bold",
    Style.ITALIC: "italic",
    Style.STRIKE: "strikethrough",
    Style.CODE: "code",
    Style.BLOCK: "pre",
    Style.LINK: "text_link",
    Style.QUOTE: "blockquote",
    Style.MENTION: "text_link",
}
_DETAIL_FIELDS = {Style.BLOCK: "language", Style.LINK: "url"}
_BUTTON_STYLES = {ButtonStyle.GOOD: "success", ButtonStyle.DANGER: "danger"}
_LINKABLE_URL = re.compile(r"https?://[\w-]+(\.[\w-]+)+(:[1-9]\d{0,3})?([/?#]|$)")


def fits(body: StyledText) -> bool:
    if len(body.marks) > MAX_ENTITIES:
        return False
    body = mentions.as_code(_inline_unsupported_links(body))
    return len(body.marks) <= MAX_ENTITIES and utf16_length(body.text) <= MAX_LENGTH


def render_text(body: StyledText) -> dict[str, Any]:
    """Return the Bot API fields for the text and its entities."""
    body = mentions.as_code(_inline_unsupported_links(body))
    entities = []
    outer: list[Mark] = []
    for mark in body.marks:
        outer = [enclosing for enclosing in outer if enclosing.end > mark.start]
        if not any(_cannot_nest(enclosing.style, mark.style) for enclosing in outer):
            offset, length = utf16_length(body.text[: mark.start]), utf16_length(body.text[mark.start : mark.end])
            detail = {_DETAIL_FIELDS[mark.style]: mark.detail} if mark.detail and mark.style in _DETAIL_FIELDS else {}
            if mark.style is Style.MENTION:
                detail = {"url": f"tg://user?id={mark.detail}"}
            entities.append({"type": _ENTITY_TYPES[mark.style], "offset": offset, "length": length, **detail})
        outer.append(mark)
    return {"text": body.text, "entities": entities or None, "parse_mode": None}


def render_message(message: OutgoingMessage) -> dict[str, Any]:
    """Return the Bot API fields for sending or editing a message, buttons included."""
    keyboard = [
        [
            {"text": button.label, "callback_data": button.action, "style": _BUTTON_STYLES.get(button.tone)}
            for button in row
        ]
        for row in message.buttons
    ]
    return render_text(message.body) | {
        "reply_markup": {"inline_keyboard": keyboard} if keyboard else None,
        "link_preview_options": {"is_disabled": True},  # or Telegram would fetch a URL that a model chose
    }


def _inline_unsupported_links(body: StyledText) -> StyledText:
    """Write out links to hosts such as `localhost` as text. Telegram rejects a whole message that has one."""
    links = (mark for mark in body.marks if mark.style is Style.LINK)
    return body.with_links_as_text(link for link in links if not _LINKABLE_URL.match(link.detail))


def _cannot_nest(outer: Style, inner: Style) -> bool:
    return outer in (Style.CODE, Style.BLOCK) or (outer is Style.QUOTE and inner is Style.QUOTE)
