"""Parses Markdown into `StyledText`. Lists and tables are laid out as text, since not every platform has them.

The result grows in line with the source, whatever the nesting, and no style is nested in itself. The splitter and the
adapters rely on that.
"""

import re
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import quote

from core.base import text_tables
from core.base.text import Style
from core.delivery.markdown_events import read_events, unpack
from core.platforms.styled import LINK_SCHEMES, StyledText, StyledTextBuilder

MAX_LIST_INDENT = 8  # levels; deeper items are shown at this one
# Discord and Slack repeat a link's address for each line and style in its label. If that would take more characters
# than this, the address is written once, as text.
MAX_LINK_LENGTH = 900
# How much of a source is parsed to show its beginning. The work follows the markup more than the length.
MAX_BEGINNING_LENGTH = 60_000
MAX_BEGINNING_MARKUP = 3000

_INLINE = {"Emphasis": Style.ITALIC, "Strong": Style.BOLD, "Strikethrough": Style.STRIKE}
_MARKUP = re.compile(r"[*_~`<>\[|\\&\r\n]|[-+.)][ \t]")  # whatever can start an element, or end a piece of text


def beginning(source: str) -> str:
    """Return as much of the source as is quick to parse, which is normally more than a few messages hold."""
    source = source[:MAX_BEGINNING_LENGTH]
    first_excess = next(islice(_MARKUP.finditer(source), MAX_BEGINNING_MARKUP, None), None)
    return source[: first_excess.start()] if first_excess else source


def parse(source: str) -> StyledText:
    layout = _Layout()
    for kind, value in read_events(source):
        match kind:
            case "Start":
                layout.start(*unpack(value))
            case "End":
                layout.end(unpack(value)[0])
            case "Code":
                layout.open(Style.CODE)
                layout.write(value)
                layout.close()
            case "SoftBreak" | "HardBreak":
                layout.write("\n")
            case "Rule":
                layout.write("———")
                layout.request_newlines(2)
            case "TaskListMarker":
                layout.write("☑ " if value else "☐ ")
            case _:  # text, and also HTML, so that `List<int>` is shown as written
                layout.write(value)
    return layout.out.build()


class _OpenLink(NamedTuple):
    address: str
    start: int  # the offset of its label
    writes_before: int
    is_automatic: bool  # written as `<address>`, so its label is the address


class _Layout:
    """Builds styled text from the parser's events."""

    def __init__(self) -> None:
        self.out = StyledTextBuilder()
        self._newlines = 0  # pending until more text follows, so that the result has no trailing newline
        self._lists: list[int | None] = []  # the next number at each depth; None for bullets
        self._links: list[_OpenLink] = []
        self._writes = 0  # pieces of text so far
        self._styles: list[Style | None] = []  # one for each `open`; None if it had no effect
        self._active: set[Style] = set()
        self._table: list[list[list[str]]] | None = None  # rows of cells, each in pieces

    def request_newlines(self, newlines: int) -> None:
        """Make sure that at least this many newlines come before the next text, unless it is the first text."""
        self._newlines = max(self._newlines, newlines) if self.out.length else 0

    def write(self, text: str) -> None:
        self._writes += 1 + text.count("\n")
        if self._table is not None:
            self._table[-1][-1].append(text)
        elif body := text.rstrip("\n"):
            self._flush_newlines()
            self.out.add(body)
            self._newlines = len(text) - len(body)
        else:
            self._newlines += len(text)

    def open(self, style: Style, detail: str = "") -> None:
        """Start a style, unless it already applies or this is in a table."""
        if self._table is not None or style in self._active:
            self._styles.append(None)
            return
        self._flush_newlines()
        self.out.open(style, detail)
        self._styles.append(style)
        self._active.add(style)

    def close(self, *, keep: bool = True) -> None:
        if (style := self._styles.pop()) is None:
            return
        self._active.remove(style)
        if keep:
            self.out.close()
        else:
            self.out.discard()

    def start(self, tag: str, value: Any) -> None:
        match tag:
            case "Heading":
                self.open(Style.HEADING, value["level"][1])
            case "BlockQuote":
                self.open(Style.QUOTE)
            case "CodeBlock":
                self.request_newlines(1)
                self.open(Style.BLOCK, _language(unpack(value)[1] or ""))
            case "List":
                self.request_newlines(1)
                self._lists.append(value)
            case "Item":
                number = self._lists[-1]
                indent = "  " * min(len(self._lists) - 1, MAX_LIST_INDENT)
                self.write(indent + ("• " if number is None else f"{number}. "))
                self._lists[-1] = None if number is None else number + 1
            case "Link" | "Image":
                self.open(Style.LINK, value["dest_url"])
                is_automatic = value["link_type"] in ("Autolink", "Email")
                self._links.append(_OpenLink(value["dest_url"], self.out.length, self._writes, is_automatic))
            case "Table":
                self._table = []
            case "TableHead" | "TableRow" if self._table is not None:
                self._table.append([])
            case "TableCell" if self._table is not None:
                self._table[-1].append([])
            case _ if tag in _INLINE:
                self.open(_INLINE[tag])

    def end(self, tag: str) -> None:
        match tag:
            case "Heading" | "BlockQuote" | "CodeBlock":
                self.close()
                self.request_newlines(2)
            case "Paragraph" | "HtmlBlock":
                self.request_newlines(2)
            case "Item":
                self.request_newlines(1)
            case "List":
                self._lists.pop()
                self.request_newlines(1 if self._lists else 2)
            case "Link" | "Image":
                self._end_link(self._links.pop())
            case "Table" if self._table is not None:
                rows, self._table = self._table, None
                self.open(Style.BLOCK)
                self.write(_format_table([["".join(cell) for cell in row] for row in rows]))
                self.end("CodeBlock")
            case _ if tag in _INLINE:
                self.close()

    def _end_link(self, link: _OpenLink) -> None:
        """Close a link. One that cannot be shown as a link gets its address written after its label."""
        pieces = max(1, self._writes - link.writes_before)
        length = pieces * len(quote(link.address, safe="%/:?#@!$&+,;="))
        if self._styles[-1] and link.address.startswith(LINK_SCHEMES) and length <= MAX_LINK_LENGTH:
            self.write(link.address if link.start == self.out.length else "")
            self.close()
            return
        self.close(keep=False)
        if link.address and not link.is_automatic:
            self.write(f" ({link.address})")

    def _flush_newlines(self) -> None:
        self.out.add("\n" * self._newlines)
        self._newlines = 0


def _language(info: str) -> str:
    """Return the language named after a code fence, or an empty string if it does not look like one."""
    name = info.partition(" ")[0]
    return name if len(name) <= 32 and name.replace("+", "").replace("#", "").replace("-", "").isalnum() else ""


def _format_table(rows: list[list[str]]) -> str:
    header, *body = text_tables.pad_cells(rows)
    rule = ["-" * text_tables.display_width(cell) for cell in header]
    return "\n".join(" | ".join(row).rstrip() for row in (header, rule, *body))
