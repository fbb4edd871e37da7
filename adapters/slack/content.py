"""Writes out what a person sees in a Slack message's blocks and attachments, in Slack's own markup."""

from collections.abc import Callable, Iterable
from typing import Any

from adapters.slack.api import Json

# The keys that hold what is shown, in the order in which it is shown. Blocks, their elements and attachments use each
# key in the same way, so a kind of block that Slack adds is mostly read without a change here.
SHOWN_KEYS = (
    *("pretext", "service_name", "provider_name", "author_name", "author_subname", "label", "name", "display_name"),
    *("title", "rich_text_title", "subtitle", "caption", "level", "status", "text", "body", "subtext", "description"),
    *("snippet", "details", "output", "alt_text", "hint", "placeholder", "connected_identity", "connected_context"),
    *("initial_value", "initial_date", "initial_time", "initial_option", "initial_options", "options", "option_groups"),
    *("fields", "elements", "element", "blocks", "child_blocks", "block", "rows", "items", "tasks", "sources"),
    *("chart", "axis_config", "x_label", "y_label", "series", "data", "segments", "hero_image", "accessory", "actions"),
    *("positive_button", "negative_button", "footer"),
)
LINK_KEYS = ("url", "title_link", "title_url", "author_link", "video_url", "image_url", "thumb_url")
_SILENT_TYPES = ("divider", "rich_text", "icon")


def own_text(message: Json) -> str:
    """Return a message's text with its blocks.

    For what a person typed, `text` says the same as the `rich_text` blocks. For an app it may be only a summary.
    """
    text = message.get("text") or ""
    was_typed = text and not message.get("bot_id")
    shown = _lines(block for block in message.get("blocks", ()) if not (was_typed and block["type"] == "rich_text"))
    return shown if text in shown else f"{text}\n{shown}".rstrip()


def attachments_text(message: Json, *, without: Json | None = None) -> str:
    """Return a message's attachments, which are an app's cards, link previews and shared messages."""
    parts = [_describe(each) for each in message.get("attachments", ()) if each is not without]
    deleted = (file for file in message.get("files", ()) if file.get("mode") == "tombstone")
    return "\n".join(filter(None, (*parts, *("[Left out: a file that was deleted]" for _ in deleted))))


def reactions_text(message: Json, me: str) -> str:
    """Return a line with the reactions of everyone but the bot, if there are any."""
    counts = ((each["name"], each["count"] - (me in each.get("users", ()))) for each in message.get("reactions", ()))
    shown = ", ".join(f":{name}: {count}" for name, count in counts if count)
    return f"[Reactions: {shown}]" if shown else ""


def _lines(nodes: Iterable[Any], separator: str = "\n") -> str:
    return separator.join(filter(None, map(_describe, nodes)))


def _describe(node: Any) -> str:
    if isinstance(node, list):
        return _lines(node)
    if not isinstance(node, dict):
        return "" if node is None else str(node)
    kind = str(node.get("type") or "")
    try:
        text = _READERS[kind](node) if kind in _READERS else _describe_keys(node)
    except (LookupError, TypeError):  # not the shape that this kind is documented to have
        text = _describe_keys(node)
    if not text and kind and kind not in _SILENT_TYPES and "text" not in node:
        return f"[Left out: a Slack {kind.replace('_', ' ')}]"
    return text


def _describe_keys(node: Json) -> str:
    if "value" in node and "text" not in node and (name := node.get("title") or node.get("label")):
        return f"{_describe(name)}: {node['value']}"  # an attachment's field, or a chart's point
    if node.keys() <= {"title", "value", "short"}:
        return _lines((node.get("title"), node.get("value")))
    text = _lines(node.get(key) for key in SHOWN_KEYS) or _describe(node.get("fallback"))
    links = dict.fromkeys(f"<{node[key]}>" for key in LINK_KEYS if node.get(key))
    return "\n".join(filter(None, (text, *links)))


def _escape(node: Json) -> str:
    """Return literal text so that it is not taken for markup."""
    return str(node["text"]).replace("<", "&lt;").replace(">", "&gt;")


def _inline(node: Json) -> str:
    return _lines(node["elements"], "")


def _link(node: Json) -> str:
    label, url = _describe(node.get("text")), node.get("url")
    if not url or url == label:
        return label
    return f"{label} (<{url}>)" if label else f"<{url}>"


def _date(node: Json) -> str:
    return _describe(node.get("fallback")) or (f"Unix time {node['timestamp']}" if "timestamp" in node else "")


def _table(node: Json) -> str:
    rows = (" | ".join(map(_describe, row)) if isinstance(row, list) else _describe(row) for row in node["rows"])
    return _lines((node.get("caption"), *rows))


# A reader may fail only before it has described a child. Reading that again would double the time at each level.
_READERS: dict[str, Callable[[Json], str]] = {
    **dict.fromkeys(("text", "plain_text", "raw_text", "markdown"), _escape),
    **dict.fromkeys(("rich_text_section", "rich_text_preformatted"), _inline),
    **dict.fromkeys(("table", "data_table"), _table),
    **dict.fromkeys(("user", "canvas_user_mention"), lambda node: f"<@{node['user_id']}>"),
    "rich_text_quote": lambda node: f"&gt; {_inline(node)}",
    "rich_text_list": lambda node: "\n".join(f"- {_describe(item)}" for item in node["elements"]),
    "link": _link,
    "button": lambda node: f"[Button: {_link(node)}]",
    "image": lambda node: f"[Image: {' '.join(_describe_keys(node).split())}]",
    "emoji": lambda node: f":{node['name']}:",
    "channel": lambda node: f"<#{node['channel_id']}>",
    "usergroup": lambda node: f"<!{node['usergroup_id']}>",
    "broadcast": lambda node: f"<!{node['range']}>",
    "date": _date,
    "color": lambda node: str(node["value"]),
    "raw_number": lambda node: str(node.get("text") or node["value"]),
}
