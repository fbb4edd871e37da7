"""Parses Markdown into `StyledText`. Lists and tables are laid out as text, since not every platform has them."""

from typing import Any

import pyromark

from core.base import text_tables
from core.base.text import Style
from core.platforms.styled import StyledText, StyledTextBuilder

_OPTIONS = pyromark.Options.ENABLE_TABLES | pyromark.Options.ENABLE_STRIKETHROUGH | pyromark.Options.ENABLE_TASKLISTS
_INLINE = {"Emphasis": Style.ITALIC, "Strong": Style.BOLD, "Strikethrough": Style.STRIKE}
_LINKABLE = ("http://", "https://", "mailto:")  # other schemes can mention people or start apps


def parse(source: str) -> StyledText:
    layout = _Layout()
    for event in pyromark.events(source, options=_OPTIONS):
        kind, value = _unpack(event)
        match kind:
            case "Start":
                layout.start(*_unpack(value))
            case "End":
                layout.end(_unpack(value)[0])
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


def _unpack(event: Any) -> tuple[str, Any]:
    """Return the kind and the value of a pyromark event, which is either a string or a dict with one item."""
    return (event, None) if isinstance(event, str) else next(iter(event.items()))


class _Layout:
    """Builds styled text from the parser's events."""

    def __init__(self) -> None:
        self.out = StyledTextBuilder()
        self._newlines = 0  # pending until more text follows, so that the result has no trailing newline
        self._lists: list[int | None] = []  # the next number at each depth; None for bullets
        self._links: list[tuple[str, int]] = []  # each open link's address, and the offset of its label
        self._table: list[list[str]] | None = None

    def request_newlines(self, newlines: int) -> None:
        """Make sure that at least this many newlines come before the next text, unless it is the first text."""
        self._newlines = max(self._newlines, newlines) if self.out.length else 0

    def write(self, text: str) -> None:
        if self._table is not None:
            self._table[-1][-1] += text
        elif body := text.rstrip("\n"):
            self._flush_newlines()
            self.out.add(body)
            self._newlines = len(text) - len(body)
        else:
            self._newlines += len(text)

    def open(self, style: Style, detail: str = "") -> None:
        if self._table is None:
            self._flush_newlines()
            self.out.open(style, detail)

    def close(self) -> None:
        if self._table is None:
            self.out.close()

    def start(self, tag: str, value: Any) -> None:
        match tag:
            case "Heading":
                self.open(Style.HEADING, value["level"][1])
            case "BlockQuote":
                self.open(Style.QUOTE)
            case "CodeBlock":
                self.request_newlines(1)
                self.open(Style.BLOCK, _language(_unpack(value)[1] or ""))
            case "List":
                self.request_newlines(1)
                self._lists.append(value)
            case "Item":
                number = self._lists[-1]
                self.write("  " * (len(self._lists) - 1) + ("• " if number is None else f"{number}. "))
                self._lists[-1] = None if number is None else number + 1
            case "Link" | "Image":
                if self._is_linkable(value["dest_url"]):
                    self.open(Style.LINK, value["dest_url"])
                self._links.append((value["dest_url"], self.out.length))
            case "Table":
                self._table = []
            case "TableHead" | "TableRow" if self._table is not None:
                self._table.append([])
            case "TableCell" if self._table is not None:
                self._table[-1].append("")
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
                address, start = self._links.pop()
                if self._is_linkable(address):
                    self.write(address if start == self.out.length else "")
                    self.close()
                elif address:
                    self.write(f" ({address})")
            case "Table" if self._table is not None:
                rows, self._table = self._table, None
                self.open(Style.BLOCK)
                self.write(_format_table(rows))
                self.end("CodeBlock")
            case _ if tag in _INLINE:
                self.close()

    def _is_linkable(self, address: str) -> bool:
        return self._table is None and address.startswith(_LINKABLE)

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
    return "\n".join(text_tables.format_table([header, rule, *body], " | "))
