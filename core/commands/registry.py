"""Finds the command that a line names, and runs it if the caller's role allows."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from core.base import command_words
from core.base.discovery import find_instances, list_modules
from core.base.errors import ConfigError, UsageError, admin_required_error
from core.base.text import Phrase, Text
from core.commands.command import Command, CommandContext, Reply, Surface
from core.commands.grammar import HelpRequested, did_you_mean, format_help_rows, grammar_of
from core.commands.index import Index, read_index
from core.platforms.types import Caller, Role
from core.services import Services

PREFIXES = {Surface.CHAT: "/", Surface.CLI: "talaria "}
_MAX_HEAD_WORDS = 8  # words of a line that can name its command, with flags between them


class UnknownCommand(UsageError):
    """The first word does not name any command."""


class Invocation(NamedTuple):
    """A command with its parsed arguments, ready to run."""

    command: Command
    arguments: dict[str, Any]
    as_json: bool = False

    async def run(self, ctx: CommandContext) -> Reply:
        if not may_run(self.command, ctx.caller):
            raise admin_required_error()
        return await self.command.function(ctx, **self.arguments)


def may_run(command: Command, caller: Caller) -> bool:
    return command.role is Role.MEMBER or caller.is_admin


@dataclass
class _Node:
    """A node in the tree of command words."""

    command: Command | None = None
    children: dict[str, _Node] = field(default_factory=dict)

    def commands(self) -> list[Command]:
        below = (command for child in self.children.values() for command in child.commands())
        return list(dict.fromkeys([self.command, *below] if self.command else below))


class CommandRegistry:
    """Finds commands by name, and imports their modules only when they are needed.

    `parse_argv` and `parse_line` raise `HelpRequested` for `--help`, and `UsageError` for an invalid line.
    """

    def __init__(
        self,
        packages: Sequence[str],
        plugin_modules: Callable[[], Sequence[str]] | None = None,
        index: Index | None = None,
    ) -> None:
        """`plugin_modules` reads the settings, so it is not called for a command that is in the index."""
        self.index = index or {}
        self._plugin_modules = plugin_modules
        self._unloaded = [module for package in packages for module in list_modules(package)]
        self._roots = {Surface.CHAT: _Node(), Surface.CLI: _Node()}

    def parse_argv(self, argv: Sequence[str], surface: Surface = Surface.CLI) -> Invocation:
        command, used, flags = self._find(surface, argv)
        return Invocation(command, *grammar_of(command).parse([*flags, *argv[used:]], PREFIXES[surface]))

    def parse_line(self, line: str) -> Invocation:
        """Parse a line from a chat, given without its slash."""
        command, used, flags = self._find(Surface.CHAT, line.split(None, _MAX_HEAD_WORDS)[:_MAX_HEAD_WORDS])
        rest, grammar = "".join(line.split(None, used)[used:]).strip(), grammar_of(command)
        if grammar.is_verbatim:
            return Invocation(command, grammar.parse_verbatim(rest, "/"))
        return Invocation(command, *grammar.parse(command_words.split(" ".join([*flags, rest])), "/"))

    def all(self, surface: Surface) -> list[Command]:
        """Load every command module, and return the commands that are available on this surface."""
        self._load_all(self._unloaded)
        with contextlib.suppress(ConfigError):  # help must work while the settings are invalid
            self._load_plugins()
        return self._roots[surface].commands()

    def not_indexed(self, surface: Surface) -> list[Command]:
        """Return the commands on this surface that the index lacks, which are those of plugins."""
        with contextlib.suppress(ConfigError):
            self._load_plugins()
        return [each for each in self._roots[surface].commands() if (surface, each.path.split()[0]) not in self.index]

    def has_command(self, name: str) -> bool:
        """Whether a chat command starts with this word."""
        self._load_plugins()
        return (Surface.CHAT, name) in self.index or name in self._roots[Surface.CHAT].children

    async def prepare(self, word: str) -> None:
        """Import the chat commands that start with a word, without blocking the event loop."""
        if entry := self.index.get((Surface.CHAT, word)):
            for module in set(entry["modules"]).intersection(self._unloaded):
                await asyncio.to_thread(list, find_instances(module, Command))

    async def preload(self) -> None:
        """Load every command module, yielding to the event loop between them."""
        while self._unloaded:
            self._load_all(self._unloaded[:1])
            await asyncio.sleep(0.001)
        self._load_plugins()

    def _load_plugins(self) -> None:
        if self._plugin_modules:
            for module in self._plugin_modules():
                self._load(module)
            self._plugin_modules = None

    def _load_all(self, modules: Sequence[str]) -> None:
        for module in [module for module in self._unloaded if module in modules]:
            self._load(module)
            self._unloaded.remove(module)

    def _load_for(self, surface: Surface, head: Sequence[str]) -> None:
        """Load the commands that a line may name. If the index lacks its first word, load them all."""
        first, second, *_ = map(command_words.normalize_name, (*head[:2], "", ""))
        if (entry := self.index.get((surface, first))) is None:
            if first not in self._roots[surface].children:
                self.all(surface)
        elif second in entry["submodules"]:
            for module in entry["submodules"][second]:
                self._load(module)
        else:
            self._load_all(entry["modules"])

    def _load(self, module: str) -> None:
        for command in find_instances(module, Command):
            for surface, root in self._roots.items():
                if surface not in command.on:
                    continue
                for path in (command.path, *command.aliases):
                    node = root
                    for word in path.split():
                        node = node.children.setdefault(command_words.normalize_name(word), _Node())
                    assert node.command in (None, command), f"two commands are named {path}"
                    node.command = command

    def _find(self, surface: Surface, head: Sequence[str]) -> tuple[Command, int, list[str]]:
        """Return the command, how many words name it, and the flags that were among those words."""
        self._load_for(surface, head)
        node, used, flags = self._walk(surface, head)
        if node.command and _accepts(node, head[used:]):
            return node.command, used, flags
        if not used:
            self._load_plugins()  # if the settings cannot be read, say so: the command may be a plugin's
        raise self._unknown_command_error(surface, node, head, used)

    def _walk(self, surface: Surface, head: Sequence[str]) -> tuple[_Node, int, list[str]]:
        """Follow the words down the tree as far as they name commands. Returns the node, and the rest as `_find`."""
        node, used, flags = self._roots[surface], 0, list[str]()
        while (at := _next_name(node, head, used)) is not None:
            child = node.children[command_words.normalize_name(head[at])]
            more = [word for word in head[at + 1 :] if not word.startswith("-")]
            is_verbatim = node.command and grammar_of(node.command).is_verbatim
            if is_verbatim and more and not _accepts(child, more, strictly=True):
                break  # `/moa list three ideas` is a prompt, not the `list` subcommand
            node, used, flags = child, at + 1, [*flags, *head[used:at]]
        return node, used, flags

    def _unknown_command_error(self, surface: Surface, node: _Node, head: Sequence[str], used: int) -> Exception:
        prefix, word = PREFIXES[surface], head[used] if used < len(head) else ""
        if used and word in ("", "-h", "--help", "help"):
            return HelpRequested(format_overview(node.commands(), prefix))
        family = "".join(f"{command_words.normalize_name(name)} " for name in head[:used])
        listed = [name for name, child in node.children.items() if not all(cmd.hidden for cmd in child.commands())]
        hint = did_you_mean(command_words.normalize_name(word), listed, prefix + family)
        other = Surface.BOTH ^ surface
        if head and (entry := self.index.get((other, command_words.normalize_name(head[0])))):
            self._load_all(entry["modules"])
        elsewhere, reached, _ = self._walk(other, head)
        if reached > used and elsewhere.commands():
            hint = " ", Phrase("It is available as {command}.", command=PREFIXES[other] + " ".join(head[:reached]))
        hint = hint or (" ", Phrase("{command} lists them.", command=f"{prefix}{family}help"))
        unknown = Phrase("There is no command {command}.", command=f"{prefix}{family}{word[:60]}")
        error_type = UsageError if used else UnknownCommand
        return error_type("{text}", text=(unknown, hint))


class Commands(CommandRegistry):
    """The commands of one process: the built-in ones, and those of its plugins."""

    def __init__(self, services: Services) -> None:
        super().__init__(
            services.command_packages, services.profiles.plugin_commands, read_index(services.command_index)
        )


def _next_name(node: _Node, head: Sequence[str], used: int) -> int | None:
    """Return the index of the next subcommand. It may follow a flag, as in `kanban --board ops list`."""
    is_flag = 0 < used < len(head) and head[used].startswith(("--", "—", "–"))
    if not is_flag:
        candidates = [used]
    elif "=" in head[used] or head[used] == "--json":
        candidates = [used + 1]
    else:
        candidates = [used + 2, used + 1]  # the flag may or may not take a value
    for index in candidates:
        if index < len(head) and command_words.normalize_name(head[index]) in node.children:
            return index
    return None


def _accepts(node: _Node, rest: Sequence[str], *, strictly: bool = False) -> bool:
    """Whether the remaining words are arguments for this node's command, rather than a mistyped subcommand."""
    if node.command is None:
        return False
    if node.children and len(rest) == 1 and rest[0] in ("-h", "--help", "help"):
        return False
    could_be_name = (node.children or strictly) and rest and not rest[0].startswith(("-", "—", "–"))
    return not could_be_name or bool(grammar_of(node.command).positionals)


def format_overview(commands: Sequence[Command], prefix: str) -> Text:
    """List commands with their summaries."""
    return format_help_rows([(prefix + command.path, command.summary) for command in commands if not command.hidden])
