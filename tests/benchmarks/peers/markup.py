"""Turns a Bot API text and its parse mode into what a reader sees, refusing broken markup."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


class MarkupError(ValueError):
    """Telegram would answer "can't parse entities"."""


@dataclass(frozen=True)
class Rendered:
    text: str
    code: str = ""  # the parts of `text` that are shown as code blocks


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def render(source: str, parse_mode: str = "", entities: Sequence[Mapping[str, Any]] = ()) -> Rendered:
    match parse_mode.lower():
        case "":
            return _from_entities(source, entities)
        case "html":
            return _from_html(source)
        case "markdownv2":
            return _from_markdown(source, strict=True)
        case "markdown":
            return _from_markdown(source, strict=False)
    raise MarkupError("unsupported parse_mode")


def _from_entities(source: str, entities: Sequence[Mapping[str, Any]]) -> Rendered:
    units = source.encode("utf-16-le", "surrogatepass")
    blocks = [
        units[2 * entity["offset"] : 2 * (entity["offset"] + entity["length"])].decode("utf-16-le", "replace")
        for entity in entities
        if entity["type"] == "pre"
    ]
    return Rendered(source, "\n".join(blocks))


_HTML_PIECE = re.compile(r"<(?P<closing>/?)(?P<tag>[a-zA-Z][\w-]*)[^<>]*>|(?P<text>[^<]+)|<")
_HTML_TAGS = frozenset(
    [
        "a",
        "b",
        "blockquote",
        "code",
        "del",
        "em",
        "i",
        "ins",
        "pre",
        "s",
        "span",
        "strike",
        "strong",
        "tg-emoji",
        "tg-spoiler",
        "u",
    ]
)


def _from_html(source: str) -> Rendered:
    shown: list[str] = []
    code: list[str] = []
    open_tags: list[str] = []
    for piece in _HTML_PIECE.finditer(source):
        tag = (piece["tag"] or "").lower()
        if piece["text"]:
            shown.append(html.unescape(piece["text"]))
            if "pre" in open_tags:
                code.append(shown[-1])
        elif tag not in _HTML_TAGS:
            raise MarkupError(f'unsupported start tag "{tag}"')
        elif not piece["closing"]:
            open_tags.append(tag)
        elif not open_tags or open_tags.pop() != tag:
            raise MarkupError(f'unmatched end tag "{tag}"')
    if open_tags:
        raise MarkupError(f'can\'t find end tag corresponding to start tag "{open_tags[-1]}"')
    return Rendered("".join(shown), "\n".join(code))


_MARKDOWN_PIECE = re.compile(
    r"\\(?P<escaped>[\x01-\x7e])"
    r"|```(?:[^\s`]*\n)?(?P<block>(?:\\.|[^`\\])*)```"
    r"|(?!```)`(?P<inline>(?:\\.|[^`\\])*)`"
    r"|!?\[(?P<label>(?:\\.|[^\]\\])*)\](?:\((?:\\.|[^)\\])*\))?"
    r"|(?P<quote>^(?:\*\*)?>)"
    r"|(?P<style>__|\|\||[*_~])"
    r"|(?P<plain>[\w ]+?(?=_|[^\w ]|\Z)|.)",
    re.DOTALL | re.MULTILINE,
)
_ESCAPE = re.compile(r"\\([\x01-\x7e])")
_RESERVED = frozenset("[]()`>#+-=|{}.!")


def _from_markdown(source: str, *, strict: bool) -> Rendered:
    shown: list[str] = []
    code: list[str] = []
    open_styles: set[str] = set()
    for piece in _MARKDOWN_PIECE.finditer(source):
        kind = str(piece.lastgroup)
        value = piece[kind]
        if kind == "style" and (strict or value in "*_"):
            open_styles ^= {value}
        elif kind in ("block", "inline", "label"):
            shown.append(_ESCAPE.sub(r"\1", value))
            if kind == "block":
                code.append(shown[-1])
        elif kind == "plain" and value in (_RESERVED if strict else {"`"}):
            raise MarkupError(f"character '{value}' is reserved and must be escaped")
        elif kind != "quote":
            shown.append(value)
    if open_styles - {"||"}:  # a lone || may close an expandable quotation
        raise MarkupError("can't find end of an entity")
    return Rendered("".join(shown), "\n".join(code))
