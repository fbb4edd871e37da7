"""Renders styled text as terminal lines of a given width. Control characters in the text are made harmless."""

import io
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from core.base.text import Style
from core.platforms.styled import Mark, Slicer, StyledText

MAX_HIGHLIGHTED_LENGTH = 20_000  # characters; highlighting more would make typing lag
MAX_COLUMN_NAME_LENGTH = 80  # in a narrow terminal, a table repeats its column names in every row

# Each character is replaced by exactly one, so that the offsets of marks stay valid. None is dropped, because an
# approval request must show everything that is in the command.
_CONTROL_REPLACEMENTS = (
    {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"}
    | dict.fromkeys((*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)), 0xFFFD)
    | dict.fromkeys((0x2028, 0x2029), 0x20)
)
# The start of a list item or of a command's help line. Wrapped rows are indented past it.
_HANGING_INDENT = re.compile(r" *(?:[•›✗❯] |\d{1,3}\. )|/\w(?=[\w-]* )")
_TABLE_RULE = re.compile(r"-*(?: \| -*)+")


@dataclass(frozen=True)
class Skin:
    """A colour scheme. `accent` and `code` are rich styles, and `syntax` is a highlighting theme."""

    accent: str
    code: str
    syntax: str = "ansi_dark"  # empty for no highlighting


SKINS = {
    "default": Skin("yellow", "cyan"),
    "mono": Skin("default", "bold", ""),
    "slate": Skin("bright_blue", "cyan"),
    "ares": Skin("red", "yellow"),
    "poseidon": Skin("cyan", "bright_blue"),
    "daylight": Skin("blue", "magenta", "ansi_light"),
}


def escape_controls(text: str) -> str:
    """Replace control and text-direction characters with visible ones, and keep the text's length."""
    return text.replace("\r\n", " \n").translate(_CONTROL_REPLACEMENTS)


class TerminalRenderer:
    """Renders styled text with ANSI escape sequences, in one skin."""

    def __init__(self, skin: str, *, coloured: bool) -> None:
        self.skin = SKINS.get(skin, SKINS["default"])
        self._console = Console(file=io.StringIO(), force_terminal=True, color_system="standard", no_color=not coloured)
        self._styles = {
            Style.BOLD: "bold",
            Style.ITALIC: "italic",
            Style.STRIKE: "strike",
            Style.CODE: self.skin.code,
            Style.LINK: "underline",
            Style.QUOTE: "dim",
            Style.HEADING: f"bold {self.skin.accent}",
        }

    def render(self, body: StyledText, width: int, style: str = "", *, whole_code: bool = False) -> str:
        """Return the wrapped lines, each ending in a newline.

        With `whole_code`, long lines of code are left for the terminal to wrap, so that they can be copied intact.
        """
        width = max(width, 12)
        self._console.size = width, 25  # rich needs a height too, which is not used
        with self._console.capture() as captured:
            for line in self._lines(StyledText(escape_controls(body.text), body.marks), width, whole_code):
                line.rstrip()
                line.stylize_before(style)
                self._console.print(line, soft_wrap=True)
        return captured.get()

    def _lines(self, body: StyledText, width: int, whole_code: bool = False) -> Iterator[Text]:
        position, slicer = 0, Slicer(body)
        for mark in body.marks:
            if mark.style in (Style.BLOCK, Style.QUOTE) and mark.start >= position:
                if mark.start > position:
                    end = mark.start - 1 if body.text[mark.start - 1] == "\n" else mark.start
                    yield from self._prose(slicer.slice(position, end), width)
                yield from self._block(slicer.slice(mark.start, mark.end), mark, width, whole_code)
                position = mark.end + 1 if body.text.startswith("\n", mark.end) else mark.end
        if position < len(body.text):
            yield from self._prose(slicer.slice(position, len(body.text)), width)

    def _block(self, body: StyledText, mark: Mark, width: int, whole_code: bool) -> Iterator[Text]:
        if mark.style is Style.QUOTE:
            inner = StyledText(
                body.text, tuple(inner_mark for inner_mark in body.marks if inner_mark.style is not Style.QUOTE)
            )
            return (Text.assemble("▎ ", line, style="dim") for line in self._lines(inner, width - 2))
        if not mark.detail and (rows := _parse_table(body.text)):
            return self._table(rows, width)
        return self._code(body.text, mark.detail, sys.maxsize if whole_code else width)

    def _prose(self, body: StyledText, width: int) -> Iterator[Text]:
        text = Text(body.text)
        for mark in body.marks:
            text.stylize(self._styles.get(mark.style, ""), mark.start, mark.end)
        # Show each link's address after its label, so that a label cannot disguise where it leads.
        links = [mark for mark in body.marks if mark.style is Style.LINK]
        pieces, text = text.divide(sorted(link.end for link in links)), Text()
        for piece, link in zip(pieces, [*sorted(links, key=lambda link: link.end), None], strict=True):
            text.append_text(piece)
            if link and body.text[link.start : link.end] != link.detail:
                text.append(f" ({escape_controls(link.detail)})", "dim")
        for line in text.split(allow_blank=True):
            indent = min(match.end(), width // 2) if (match := _HANGING_INDENT.match(line.plain)) else 0
            head, rest = line.divide([indent])
            for number, row in enumerate(rest.wrap(self._console, width - indent, overflow="fold", tab_size=4)):
                yield Text.assemble(" " * indent if number else head, row)

    def _code(self, source: str, language: str, width: int) -> Iterator[Text]:
        text = Text(source, self.skin.code if self.skin.syntax else "")
        if language and self.skin.syntax and len(source) <= MAX_HIGHLIGHTED_LENGTH:
            text = Syntax("", language, theme=self.skin.syntax).highlight(source)
            text.rstrip()
        for row in text.wrap(self._console, width - 2, justify="default", overflow="fold", tab_size=4, no_wrap=False):
            yield Text.assemble("  ", row)

    def _table(self, rows: list[list[str]], width: int) -> Iterator[Text]:
        head, *cells = rows
        if width < 8 * len(head):  # too narrow for columns, so show each row as a list
            listed = ("\n".join(f"{name}: {cell}" for name, cell in zip(head, row, strict=True)) for row in cells)
            yield from self._prose(StyledText("\n\n".join(listed)), width)
            return
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim", collapse_padding=True)
        for name in head:
            table.add_column(Text(name), overflow="fold")
        for row in cells:
            table.add_row(*map(Text, row))
        for line in self._console.render_lines(table, self._console.options.update_width(width), pad=False):
            yield Text.assemble(*((segment.text, segment.style or "") for segment in line))


def _parse_table(block: str) -> list[list[str]] | None:
    """Return the cells of a table, or None if the block is not one.

    The core formats a table as a code block without knowing the width, so it is laid out again here.
    """
    lines = block.split("\n")
    if len(lines) < 3 or not _TABLE_RULE.fullmatch(lines.pop(1)):
        return None
    rows = [[cell.strip() for cell in f"{line} ".split(" | ")] for line in lines]
    is_regular = len(set(map(len, rows))) == 1 and max(map(len, rows[0])) <= MAX_COLUMN_NAME_LENGTH
    return rows if is_regular else None
