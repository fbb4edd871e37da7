"""Generates the index of the built-in commands."""

import json
from collections import defaultdict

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
    return [
        IndexEntry(surface=str(surface.name), word=word, modules=modules, listings=listings[word])
        for word, modules in sorted(_modules_by_word(surface).items())
    ]


def _modules_by_word(surface: Surface) -> dict[str, list[str]]:
    found = defaultdict[str, list[str]](list)
    for module in (module for package in COMMAND_PACKAGES for module in list_modules(package)):
        commands = [command for command in find_instances(module, Command) if surface in command.on]
        for word in {path.split()[0] for command in commands for path in (command.path, *command.aliases)}:
            found[normalize_name(word)].append(module)
    return found
