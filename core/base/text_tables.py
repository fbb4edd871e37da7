"""Lays out rows of text in aligned columns, for a fixed-width font."""

import unicodedata
from collections.abc import Sequence


def pad_cells(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Pad each cell with spaces to the width of its column."""
    widths = [_column_width(column) for column in zip(*rows, strict=True)]
    return [[_pad(cell, width) for cell, width in zip(row, widths, strict=True)] for row in rows]


def _column_width(cells: Sequence[str]) -> int:
    """Return the width of the widest cell, apart from any that is far wider than the average.

    Such a cell overflows, because padding every row to match it would multiply the size of the table.
    """
    widths = list(map(display_width, cells))
    limit = 4 * sum(widths) // len(widths) + 16
    return max(width for width in widths if width <= limit)


def _pad(cell: str, width: int) -> str:
    return cell + " " * (width - display_width(cell))


def format_table(rows: Sequence[Sequence[str]], gap: str = "  ") -> list[str]:
    """Return one line for each row, with `gap` between the aligned columns."""
    return [gap.join(row).rstrip() for row in pad_cells(rows)]


def display_width(text: str) -> int:
    """Return how many columns a text takes in a fixed-width font."""
    if text.isascii():
        return len(text)
    return sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.east_asian_width(character) in ("W", "F"):
        return 2
    return 0 if unicodedata.combining(character) else 1
