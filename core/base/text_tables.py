"""Rows of text in columns, for a font of fixed width."""

import unicodedata
from collections.abc import Sequence


def pad_cells(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Each cell as wide as the widest in its column."""
    widths = [max(map(display_width, column)) for column in zip(*rows, strict=True)]
    return [[cell + " " * (most - display_width(cell)) for cell, most in zip(row, widths, strict=True)] for row in rows]


def format_table(rows: Sequence[Sequence[str]], gap: str = "  ") -> list[str]:
    return [gap.join(row).rstrip() for row in pad_cells(rows)]


def display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else not unicodedata.combining(char) for char in text)
