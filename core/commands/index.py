"""The index of the built-in commands, so that help, menus and running one command need not import them all.

`python -m gateway.reference` generates it from the commands' definitions, as one JSON object on each line.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypedDict

from core.commands.command import Surface


class IndexEntry(TypedDict):
    """What is known about the commands that start with one word, on one surface."""

    surface: str  # the name of a `Surface`
    word: str
    modules: list[str]  # those that define the commands
    submodules: dict[str, list[str]]  # by second word, those of a package's modules that are enough to run it
    listings: dict[str, tuple[str, str]]  # the summary and the usage, for each role to which the word is listed


Index = Mapping[tuple[Surface, str], IndexEntry]


def read_index(path: Path) -> Index:
    entries: list[IndexEntry] = [json.loads(line) for line in path.read_bytes().splitlines()]
    return {(Surface[entry["surface"]], entry["word"]): entry for entry in entries}
