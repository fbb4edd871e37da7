"""Generates docs/commands.md from the command definitions."""

import inspect
from itertools import groupby

from core.commands.command import Command, Surface
from core.commands.grammar import grammar_of
from core.commands.registry import CommandRegistry
from core.platforms.types import Role
from gateway.reference.tables import GENERATED_NOTICE, render_table
from gateway.wiring import Wiring

_INTRODUCTION = f"""<!-- {GENERATED_NOTICE} -->

# Commands

In a chat a command is `/NAME`. In the terminal it is `talaria [-p PROFILE] NAME`, and whoever runs it is an admin.
Every command takes `--help` and `--json`. In names, case does not matter, and `_` may stand for `-`.

The exit code is 0 for success, 1 for an error, 2 for bad usage and 78 for invalid settings."""
_SURFACE_NAMES = {Surface.CHAT: "chat", Surface.CLI: "terminal", Surface.BOTH: "both"}


def render_page() -> str:
    registry = CommandRegistry(Wiring.command_packages)
    commands = {command for surface in Surface for command in registry.all(surface) if not command.hidden}
    ordered = sorted(commands, key=lambda command: (command.path.split(), command.on.value))
    families = {name: list(members) for name, members in groupby(ordered, lambda command: command.path.split()[0])}
    with_subcommands = {name: members for name, members in families.items() if " " in members[-1].path}
    sections = {
        "One-word commands": [
            command for command in ordered if command.path not in with_subcommands and " " not in command.path
        ]
    }
    tables = (
        f"## {name}\n\n{render_table(('Command', 'Where', 'Who', 'What it does'), map(_row, members))}"
        for name, members in (sections | with_subcommands).items()
    )
    return "\n\n".join((_INTRODUCTION, *tables)) + "\n"


def _row(command: Command) -> tuple[str, ...]:
    grammar = grammar_of(command)
    notes = [inspect.getdoc(command.function) or ""]
    if command.aliases:
        notes.append("Also " + ", ".join(f"`{alias}`" for alias in command.aliases) + ".")
    for parameter in grammar.parameters:
        if parameter.is_flag or parameter.arg.help:
            spellings = (parameter.usage if parameter.is_required else parameter.usage[1:-1], *parameter.arg.flags)
            notes.append(f"<br>`{'`, `'.join(spellings)}` {parameter.arg.help}")
    usage = f"{command.path} {grammar.short_usage}".strip()
    return (
        f"`{usage}`",
        _SURFACE_NAMES[command.on],
        "admins" if command.role is Role.ADMIN else "anyone",
        " ".join(notes),
    )
