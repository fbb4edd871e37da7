"""Generates the index of the built-in commands."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from core.base.command_words import normalize_name
from core.base.discovery import find_instances, list_modules
from core.base.text import plain_text
from core.commands import listing
from core.commands.command import Command, Surface
from core.commands.index import IndexEntry
from core.commands.registry import CommandRegistry
from core.platforms.types import Role
from gateway.config.packages import COMMAND_PACKAGES


def render_index() -> str:
    entries = (entry for surface in (Surface.CHAT, Surface.CLI) for entry in _entries(surface))
    return "".join(f"{json.dumps(entry, ensure_ascii=False)}\n" for entry in entries)


def _entries(surface: Surface) -> list[IndexEntry]:
    commands = CommandRegistry(COMMAND_PACKAGES).all(surface)
    listings = defaultdict[str, dict[str, tuple[str, str]]](dict)
    for role in Role:
        for item in listing.summarize(commands, role):
            listings[item.name][role] = plain_text(item.summary), item.usage
    modules = [module for package in COMMAND_PACKAGES for module in list_modules(package)]
    entries = {
        word: IndexEntry(surface=str(surface.name), word=word, modules=found, submodules={}, listings=listings[word])
        for (word,), found in _modules_by_words(surface, modules, 1)
    }
    if surface is Surface.CLI:  # a gateway loads a whole family, or its help would depend on what was run first
        for (word, *second), found in _modules_by_words(surface, chain(*map(_parts_of, modules)), 2):
            if second and found != entries[word]["modules"]:
                entries[word]["submodules"][second[0]] = found
    return list(entries.values())


def _parts_of(module: str) -> list[str]:
    return list_modules(module) if hasattr(sys.modules[module], "__path__") else [module]


def _modules_by_words(surface: Surface, modules: Iterable[str], count: int) -> list[tuple[tuple[str, ...], list[str]]]:
    """Return the modules that define commands, by the first `count` words of those commands."""
    found = defaultdict[tuple[str, ...], list[str]](list)
    for module in modules:
        commands = [command for command in find_instances(module, Command) if surface in command.on]
        paths = (path.split() for command in commands for path in (command.path, *command.aliases))
        for words in {tuple(map(normalize_name, path[:count])) for path in paths}:
            found[words].append(module)
    return sorted(found.items())
