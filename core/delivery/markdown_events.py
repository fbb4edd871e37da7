"""Reads Markdown as the parser's events, and makes up for two things that the parser does.

It hides every link definition, though one that no link uses may be all that an answer says about its sources. And it
fills short table rows with empty cells, so a few kilobytes can make hundreds of thousands.
"""

import re
from collections.abc import Iterator
from typing import Any

import pyromark

Event = tuple[str, Any]  # its kind and its value

_OPTIONS = pyromark.Options.ENABLE_STRIKETHROUGH | pyromark.Options.ENABLE_TASKLISTS
_TABLE_RULE = re.compile(r"[\s>|:-]+")
_SPARE_CELLS = 1000
_DEFINITION = re.compile(r"^[^[\\\n]*(\[((?>\\.|[^][\\])++)\]:)", re.MULTILINE | re.DOTALL)


def read_events(source: str) -> Iterator[Event]:
    options = _OPTIONS
    if "|" in source and _count_table_cells(source) <= 2 * source.count("|") + _SPARE_CELLS:
        options |= pyromark.Options.ENABLE_TABLES
    if "]:" in source:
        return _read_with_definitions(source, options)
    return map(unpack, pyromark.events(source, options=options))


def unpack(event: Any) -> Event:
    """Return the kind and the value of a pyromark event or tag, which is either a string or a dict with one item."""
    return (event, None) if isinstance(event, str) else next(iter(event.items()))


def _count_table_cells(source: str) -> int:
    """Return an upper bound. A table starts with the rule under its header, and ends by the next blank line."""
    cells = columns = 0
    for line in re.split(r"\r\n?|\n", source):
        if not line.strip(" \t"):
            columns = 0
        elif "|" in line and _TABLE_RULE.fullmatch(line):
            columns = max(columns, line.count("|") + 1)
        cells += columns
    return cells


def _read_with_definitions(source: str, options: pyromark.Options) -> Iterator[Event]:
    """Yield the events, with a paragraph for unused link definitions. Those lie in the gaps between events."""
    encoded = source.encode()  # the parser's offsets count bytes
    tags = (unpack(value) for kind, value in map(unpack, pyromark.events(source, options=options)) if kind == "Start")
    used = {_normalize_label(link["id"]) for tag, link in tags if tag in ("Link", "Image")}
    position = 0
    for event, span in pyromark.events_with_range(source, options=options):
        kind, value = unpack(event)
        gap_end = span["end"] if kind == "End" else span["start"]
        # The gap before any other end holds markup, such as a link's address or the surplus cells of a row.
        if gap_end > position and (kind != "End" or unpack(value)[0] in ("Item", "List", "BlockQuote")):
            yield from _unused_definitions(encoded[position:gap_end].decode(), used)
        position = max(position, span["start"] if kind == "Start" else span["end"])
        yield kind, value
    yield from _unused_definitions(encoded[position:].decode(), used)


def _unused_definitions(gap: str, used: set[str]) -> Iterator[Event]:
    """Yield a paragraph of the definitions in `gap` that no link uses. Links use the first one with their label."""
    found = list(_DEFINITION.finditer(gap))
    ends = [definition.start() for definition in found[1:]] + [len(gap)]
    unused: list[str] = []
    for definition, end in zip(found, ends, strict=False):
        if (label := _normalize_label(definition[2])) in used:
            used.remove(label)
        else:
            lines = (line.lstrip("> \t") for line in gap[definition.start(1) : end].splitlines())
            unused += filter(None, lines)
    if unused:
        yield from (("Start", "Paragraph"), ("Text", "\n".join(unused)), ("End", "Paragraph"))


def _normalize_label(label: str) -> str:
    return " ".join(label.split()).casefold()
