"""Lists commands for help and menus, with one entry for each first word."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from core.base.command_words import normalize_name
from core.base.text import Phrase, Text
from core.commands.command import Command, CommandContext, Surface, translatable
from core.commands.grammar import grammar_of
from core.commands.registry import CommandRegistry, Commands
from core.platforms.types import Caller, Role
from core.services import Services

if TYPE_CHECKING:
    from core.settings.profiles import Profile
    from core.settings.terminal import QuickCommand

_NEVER_SHADOWED = ("stop", "approve", "deny", "new", "help")
_LISTED_FIRST = (
    *("new", "stop", "help", "status", "model", "moa", "kanban", "retry", "undo", "approve", "deny"),
    *("queue", "steer", "background", "sessions", "resume", "title", "compress", "usage", "cron"),
)


class CommandSummary(NamedTuple):
    """One line of help or one menu entry."""

    name: str
    summary: Text
    usage: str  # its arguments; empty if it takes none


def quick_commands(profile: Profile) -> dict[str, QuickCommand]:
    """Return the profile's quick commands by name, except those that would replace an essential command."""
    named = {normalize_name(key.lstrip("/")): quick for key, quick in profile.settings.quick_commands.items()}
    return {name: quick for name, quick in named.items() if name not in _NEVER_SHADOWED}


def list_quick(profile: Profile, caller: Caller) -> list[CommandSummary]:
    """List the quick commands that the caller may run. Shell lines are not shown, because they may contain secrets."""
    summaries = []
    for name, quick in quick_commands(profile).items():
        if quick.role != Role.MEMBER and not caller.is_admin:
            continue
        if quick.type == "alias":
            description = quick.description or Phrase("Short for {command}", command=quick.target)
            summaries.append(CommandSummary(name, description, "[ARGS]"))
        else:
            summaries.append(CommandSummary(name, quick.description or Phrase("Run this quick command."), ""))
    return summaries


def list_built_in(registry: CommandRegistry, caller: Caller, surface: Surface) -> list[CommandSummary]:
    """List the command families that the caller may run, in alphabetical order."""
    indexed = [
        CommandSummary(word, translatable(listed[0]), listed[1])
        for (where, word), entry in registry.index.items()
        if where is surface and (listed := entry["listings"].get(caller.role))
    ]
    return sorted([*indexed, *summarize(registry.not_indexed(surface), caller.role)], key=lambda item: item.name)


def summarize(commands: Sequence[Command], role: Role) -> list[CommandSummary]:
    """Summarise each family of the commands that a role may run."""
    families: dict[str, list[Command]] = {}
    for command in commands:
        if command.role in (Role.MEMBER, role) and not command.hidden:
            families.setdefault(command.path.partition(" ")[0], []).append(command)
            if (last := command.path.rpartition(" ")[2]) in command.aliases:  # `/restart`, for `/gateway restart`
                families[last] = [replace(command, path=last)]
    return [_summarize_family(name, members) for name, members in sorted(families.items())]


def list_for_chat(services: Services, caller: Caller) -> list[CommandSummary]:
    """List the most used built-in commands, then the quick commands, then the rest."""
    quick = quick_commands(services.profile)
    items = {
        item.name: item
        for item in list_built_in(services.get(Commands), caller, Surface.CHAT)
        if item.name not in quick
    }
    items |= {item.name: item for item in list_quick(services.profile, caller)}
    return [items[name] for name in dict.fromkeys((*_LISTED_FIRST, *quick, *items)) if name in items]


def _summarize_family(name: str, commands: Sequence[Command]) -> CommandSummary:
    """Summarise the commands that share a first word.

    The main command's help is used if it is the only command or takes arguments. Otherwise the summary is the docstring
    of the module or package that is named after the family.
    """
    first = commands[0]
    main = next((command for command in commands if command.path == name), None)
    if main and (len(commands) == 1 or grammar_of(main).positionals):
        return CommandSummary(name, translatable(main.summary), grammar_of(main).short_usage or grammar_of(main).usage)
    subcommands = dict.fromkeys(command.path.split()[1] for command in commands if command is not main)
    usage = "|".join(list(subcommands)[:6]) + ("|…" if len(subcommands) > 6 else "")
    package, found, _ = f"{first.function.__module__}.".rpartition(f".{name.replace('-', '_')}.")
    module_doc = sys.modules[package + found[:-1]].__doc__ if found and len(commands) > 1 else None
    return CommandSummary(name, translatable((module_doc or first.summary).partition("\n")[0]), usage)


def thread_session_note(ctx: CommandContext) -> Text | None:
    """Return a note for a command about the session, if it was given in a channel where mentions start threads."""
    if ctx.inbox_event is None or (to := ctx.inbox_event.to).direct or to.thread:
        return None
    if not ctx.services.adapters[to.platform].limits.opens_threads:
        return None
    return Phrase("Each mention here starts a thread with its own session. For that session, send this in its thread.")


def more_in_private(ctx: CommandContext, count: int) -> Text | None:
    """Return the line under a list in a room that says how many more items the caller can see in private."""
    return Phrase("{count} more in private.", count=count) if count and not ctx.audience.is_person else None
