"""Interprets a message's arguments as Slack does: what it rejects, what people see, and whom it notifies."""

import json
import re

from core.base.text import Style
from core.delivery import markdown

INVISIBLE = dict.fromkeys(range(0x2060, 0x2065))
PING = re.compile(r"<!(here|channel|everyone|subteam\^\w+)[^>]*>|<@(\w+)[^>]*>")
BARE_PING = re.compile(r"@(here|channel|everyone)\b")
BOXES = {"rich_text_section", "rich_text_quote", "rich_text_preformatted"}


class ApiError(Exception):
    """A response with `ok: false`. Unless it is `expected`, a correct client would not have caused it."""

    def __init__(self, code, *, expected=False, **more):
        self.code, self.expected, self.more = code, expected, more


def require(condition, code="invalid_blocks", **details):
    if not condition:
        raise ApiError(code, **details)


def escape(text):
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def pings_in(text, *, bare):
    return [group or user for group, user in PING.findall(text)] + (BARE_PING.findall(text) if bare else [])


def read_markdown(source):
    """Whether Slack finds mentions in Markdown is undocumented, so here it finds them even in code."""
    require(len(source) <= 12_000, "msg_too_long")
    body = markdown.parse(source)
    has_link = any(mark.style is Style.LINK for mark in body.marks) or re.search(r"https?://|www\.\w", source)
    require(not has_link, "a link would be fetched")
    code = "".join(body.text[mark.start : mark.end] for mark in body.marks if mark.style in (Style.CODE, Style.BLOCK))
    seen = {"text": body.text.translate(INVISIBLE).strip("\n"), "code": code.translate(INVISIBLE)}
    return seen | {"buttons": {}, "pings": pings_in(source, bare=True)}


def read_message(arguments, *, editing=False):
    text, blocks = arguments.get("text", ""), arguments.get("blocks", [])
    require(text or blocks, "no_text")
    require(len(text.encode(errors="replace")) <= (4000 if editing else 40_000), "msg_too_long")
    links_names = arguments.get("link_names") or arguments.get("parse", "client" if editing else "none") != "none"
    seen = {"text": "", "code": "", "buttons": {}, "pings": pings_in(text, bare=links_names)}
    if not blocks:
        return seen | {"text": text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")}
    require(len(blocks) <= 50)
    require(len(json.dumps(blocks, ensure_ascii=False, separators=(",", ":"))) <= 13_000, "msg_blocks_too_long")
    for block in blocks:
        require(block["type"] in ("rich_text", "actions") and block["elements"])
        (_read_rich_text if block["type"] == "rich_text" else _read_actions)(block["elements"], seen)
    return seen


def _read_rich_text(boxes, seen):
    for box in boxes:
        require(box["type"] in BOXES and box["elements"])
        for element in box["elements"]:
            if element["type"] == "user":
                seen["text"] += f"<@{element['user_id']}>"
                seen["pings"].append(element["user_id"])
                continue
            require(element["type"] in ("text", "link") and element["text"])
            require(set(element.get("style", ())) <= {"bold", "italic", "strike", "code"})
            require(element["type"] == "text" or 0 < len(element["url"]) <= 3000)
            seen["text"] += element["text"]
            if box["type"] == "rich_text_preformatted" or element.get("style", {}).get("code"):
                seen["code"] += element["text"]
        if box is not boxes[-1] and not (box["type"] != "rich_text_preformatted" and _ends_line(box)):
            seen["text"] += "\n"


def _ends_line(box):
    return box["elements"][-1].get("text", "").endswith("\n")


def _read_actions(buttons, seen):
    require(len(buttons) <= 25 and len({button["action_id"] for button in buttons}) == len(buttons))
    for button in buttons:
        label = button["text"]
        require(button["type"] == "button" and label["type"] == "plain_text" and 0 < len(label["text"]) <= 75)
        require(0 < len(button["value"]) <= 2000 and button.get("style", "primary") in ("primary", "danger"))
        seen["buttons"][label["text"]] = button["value"]
