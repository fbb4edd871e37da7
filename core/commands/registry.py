"""Finds the command that a line names, and runs it for someone who may."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from core.chat.vocabulary import Caller, Role
from core.commands import words
from core.commands.command import Command, CommandContext, Reply, Surface
from core.commands.grammar import HelpAsked, explained, grammar_of, suggestion
from core.discovery import defined_in, modules_in
from core.refusal import BadConfig, Misuse, admins_only
from core.services import Services
from core.text import Phrase, Text

PREFIXES = {Surface.CHAT: "/", Surface.CLI: "talaria "}
_LONGEST_HEAD = 8  # words of a line that can name its command, with flags between them


class UnknownCommand(Misuse):
    """Not even the first word names one."""


@dataclass(frozen=True)
class Invocation:
    command: Command
    arguments: dict[str, Any]
    as_json: bool = False

    async def run(self, ctx: CommandContext) -> Reply:
        if not may_run(self.command, ctx.caller):
            raise admins_only()
        return await self.command.function(ctx, **self.arguments)


def may_run(command: Command, caller: Caller) -> bool:
    return command.role is Role.MEMBER or caller.is_admin


@dataclass
class _Node:
    command: Command | None = None
    children: dict[str, _Node] = field(default_factory=dict)

    def commands(self) -> list[Command]:
        below = (command for child in self.children.values() for command in child.commands())
        return list(dict.fromkeys([self.command, *below] if self.command else below))


class Registry:
    """Both ways of reading a line raise `HelpAsked` for `--help`, and `Misuse` for a line that is wrong."""

    def __init__(self, packages: Sequence[str], plugin_modules: Callable[[], Sequence[str]] | None = None) -> None:
        """`plugin_modules` reads the settings, so it is called only when every command is needed."""
        self._plugin_modules = plugin_modules
        self._unread = [module for package in packages for module in modules_in(package)]
        self._roots = {Surface.CHAT: _Node(), Surface.CLI: _Node()}

    def from_words(self, argv: Sequence[str], surface: Surface = Surface.CLI) -> Invocation:
        command, used, flags = self._find(surface, argv)
        return Invocation(command, *grammar_of(command).parse([*flags, *argv[used:]], PREFIXES[surface]))

    def from_line(self, line: str) -> Invocation:
        """A line from a chat, without its slash."""
        command, used, flags = self._find(Surface.CHAT, line.split(None, _LONGEST_HEAD)[:_LONGEST_HEAD])
        rest, grammar = "".join(line.split(None, used)[used:]).strip(), grammar_of(command)
        if grammar.is_verbatim:
            return Invocation(command, grammar.parse_verbatim(rest, "/"))
        return Invocation(command, *grammar.parse(words.split(" ".join([*flags, rest])), "/"))

    def all(self, surface: Surface) -> list[Command]:
        with contextlib.suppress(BadConfig):  # help must work while the settings are invalid
            self._add_plugins()
        while self._unread:
            self._read(self._unread[0])
        return self._roots[surface].commands()

    def knows(self, name: str) -> bool:
        """Whether a chat command starts with this word, among the families that have been read."""
        return name in self._roots[Surface.CHAT].children

    async def warm(self) -> None:
        """Read every family without holding up the event loop for all of them at once."""
        self._add_plugins()
        while self._unread:
            self._read(self._unread[0])
            await asyncio.sleep(0.001)

    def _add_plugins(self) -> None:
        if self._plugin_modules:
            self._unread += self._plugin_modules()
            self._plugin_modules = None

    def _read(self, module: str) -> None:
        for command in defined_in(module, Command):
            for surface, root in self._roots.items():
                for path in (command.path, *command.aliases) if surface in command.on else ():
                    node = root
                    for word in path.split():
                        node = node.children.setdefault(words.name_of(word), _Node())
                    assert node.command in (None, command), f"two commands are named {path}"
                    node.command = command
        self._unread.remove(module)

    def _find(self, surface: Surface, head: Sequence[str]) -> tuple[Command, int, list[str]]:
        """The command, how many words named it, and the flags that stood among those."""
        first = words.name_of(head[0]) if head else ""
        for module in [name for name in self._unread if name.rpartition(".")[2] == first.replace("-", "_")]:
            self._read(module)
        node, used, flags = self._walk(surface, head)
        if not _takes(node, head[used:]) and (self._unread or self._plugin_modules):
            self.all(surface)
            node, used, flags = self._walk(surface, head)
        if node.command and _takes(node, head[used:]):
            return node.command, used, flags
        if not used:
            self._add_plugins()  # if the settings cannot be read, say so: the command may be a plugin's
        raise self._no_such(surface, node, head, used)

    def _walk(self, surface: Surface, head: Sequence[str]) -> tuple[_Node, int, list[str]]:
        node, used, flags = self._roots[surface], 0, list[str]()
        while (at := _next_name(node, head, used)) is not None:
            child = node.children[words.name_of(head[at])]
            more = [word for word in head[at + 1 :] if not word.startswith("-")]
            if node.command and grammar_of(node.command).is_verbatim and more and not _takes(child, more, True):
                break  # `/moa list three ideas` is a question
            node, used, flags = child, at + 1, [*flags, *head[used:at]]
        return node, used, flags

    def _no_such(self, surface: Surface, node: _Node, head: Sequence[str], used: int) -> Exception:
        prefix, word = PREFIXES[surface], head[used] if used < len(head) else ""
        if used and word in ("", "-h", "--help", "help"):
            return HelpAsked(overview(node.commands(), prefix))
        family = "".join(f"{words.name_of(name)} " for name in head[:used])
        listed = [name for name, child in node.children.items() if not all(each.hidden for each in child.commands())]
        hint = suggestion(words.name_of(word), listed, prefix + family)
        other = Surface.BOTH ^ surface
        elsewhere, reached, _ = self._walk(other, head)
        if reached > used and elsewhere.commands():
            hint = " ", Phrase("It is available as {command}.", command=PREFIXES[other] + " ".join(head[:reached]))
        hint = hint or (" ", Phrase("{command} lists them.", command=f"{prefix}{family}help"))
        unknown = Phrase("There is no command {command}.", command=f"{prefix}{family}{word[:60]}")
        return (Misuse if used else UnknownCommand)("{text}", text=(unknown, hint))


class Commands(Registry):
    """The commands of one process: the built-in ones, and those of its plugins."""

    def __init__(self, services: Services) -> None:
        super().__init__(services.command_packages, lambda: services.profile.plugins.commands)


def _next_name(node: _Node, head: Sequence[str], used: int) -> int | None:
    """Where the name of a subcommand stands: next, or after a flag, as in `kanban --board ops list`."""
    after_flag = used > 0 and head[used : used + 1] and head[used].startswith(("--", "—", "–"))
    if not after_flag:
        places = [used]
    else:
        places = [used + 1] if "=" in head[used] or head[used] == "--json" else [used + 2, used + 1]
    return next((at for at in places if at < len(head) and words.name_of(head[at]) in node.children), None)


def _takes(node: _Node, rest: Sequence[str], strictly: bool = False) -> bool:
    """Whether the words that remain are for this node's own command, rather than a mistyped subcommand."""
    if node.command is None:
        return False
    if node.children and len(rest) == 1 and rest[0] in ("-h", "--help", "help"):
        return False
    could_be_name = (node.children or strictly) and rest[:1] and not rest[0].startswith(("-", "—", "–"))
    return not could_be_name or bool(grammar_of(node.command).positionals)


def overview(commands: Sequence[Command], prefix: str) -> Text:
    return explained([(prefix + command.path, command.summary) for command in commands if not command.hidden])
