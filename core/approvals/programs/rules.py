"""The terms in which programs are described. Lists of flags and of verbs are written with spaces between them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase

from core.approvals.effects import Effects
from core.approvals.harms import Harm
from core.approvals.shell.context import ShellContext
from core.approvals.words import UNKNOWN, set_of

_RISKY_TASKS = set_of(
    """
    apply bootstrap changepassword cleanup console createsuperuser dbshell decommission delete deploy destroy down
    downgrade drop dropdb erase eval exec flush flyway fresh install kill liquibase loaddata migrate nuke provision
    prune publish purge push reboot release reload remove reset restart restore revoke rm rollback rollout rotate runner
    seed shell ship shutdown stop teardown tinker truncate uninstall upgrade upload wipe
    """
)
_SAFE_TASKS = set_of("assemble bench build bundle check compile configure docs lint list show spec status test tests")


@dataclass(frozen=True)
class Arguments:
    flags: list[tuple[str, str]]  # each with its value, or ""
    operands: list[str]

    def has(self, names: str) -> bool:
        return bool(self.flags) and bool(self.values(names))

    def values(self, names: str) -> list[str]:
        wanted = names.split()
        return [value for flag, value in self.flags if flag in wanted]

    def may_have(self, names: str) -> bool:
        """Many programs take any start of a long flag for the flag."""
        long = [flag for flag, _ in self.flags if flag.startswith("--") and len(flag) > 3]
        return self.has(names) or any(name.startswith(flag) for flag in long for name in names.split())


@dataclass(frozen=True)
class Call:
    name: str  # with the verbs read so far, such as `git stash`
    words: Sequence[str]
    stdin: str | None
    reader: ShellContext
    valued: str = ""  # the program's flags that take a value after any verb

    @property
    def effects(self) -> Effects:
        return self.reader.effects

    def flag(self, harm: Harm) -> str:
        """Returns what the program would print, so that a rule can end with it."""
        self.effects.flag(harm, self.name)
        return UNKNOWN

    def parse(self, valued: str = "", others: str = "", *, leading: bool = False) -> Arguments:
        """`others` names flags such as `-delete`, which would be read as letters. `leading` stops at an operand."""
        takes_value = set_of(f"{self.valued} {valued}")
        parsed, words = Arguments([], []), iter(self.words)
        for word in words:
            name, equals, value = word.partition("=")
            if word == "--":
                parsed.operands.extend(words)
            elif not word.startswith("-") or word == "-":
                parsed.operands.extend([word, *words] if leading else [word])
            elif word.startswith("--") or name in takes_value or name in others.split():
                parsed.flags.append((name, next(words, "") if name in takes_value and not equals else value))
            else:
                for end, letter in enumerate(word[1:], 2):
                    if f"-{letter}" in takes_value:
                        parsed.flags.append((f"-{letter}", word[end:] or next(words, "")))
                        break
                    if not letter.isalnum():
                        break
                    parsed.flags.append((f"-{letter}", ""))
        return parsed


Function = Callable[[Call], str]  # notes a call's effects, and returns what it would print
Rule = Function | Harm  # a `Harm` always asks
Table = Mapping[str, Rule]


def apply(rule: Rule, call: Call) -> str:
    return call.flag(rule) if isinstance(rule, Harm) else rule(call)


def spread(table: Table) -> dict[str, Rule]:
    return {name: rule for names, rule in table.items() for name in names.split()}


def check_tasks(call: Call, names: Iterable[str]) -> None:
    """A project's own scripts and targets cannot be read from here, but their names tell a good deal."""
    for name in names:
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name.partition("=")[0])]
        if name == "--release":  # how to build, not what to do
            continue
        if name.startswith(UNKNOWN):
            call.flag(Harm.UNRESOLVED)
        elif _RISKY_TASKS.intersection(words) and (_SAFE_TASKS.isdisjoint((words[0], words[-1])) or "and" in words):
            call.effects.flag(Harm.TASK, name)


class Operands(Enum):
    WORDS = auto()  # nothing is opened, though a file's name or size may be looked at
    NONE = auto()  # with one, the program changes something
    READ = auto()
    WRITTEN = auto()
    CREATED = auto()
    IN_OUT = auto()  # the first is read and the others are written
    INS_OUT = auto()  # the last is written and the others are read
    OUT_INS = auto()  # the first is written and the others are read
    TASKS = auto()  # the names of a project's own targets or scripts


@dataclass(frozen=True)
class Usage:
    """A program, or one of its verbs, that is harmless within these bounds."""

    operands: Operands = Operands.WORDS
    values: str = ""  # flags whose value is no file
    reads: str = ""  # flags whose value is read
    writes: str = ""  # flags whose value is written
    enters: str = ""  # flags whose value is the directory to work in
    edits: str = ""  # flags with which the operands are written
    spares: str = ""  # flags with which the operands are only read
    asks: str = ""  # flags that make it harmful
    needs: str = ""  # it is harmful without one of these flags
    only: str = ""  # it is harmful with any flag but these and the ones above
    harm: Harm = Harm.UNKNOWN
    acts: bool = False  # it changes files in its directory
    builds: bool = False  # it runs the code of the project in its directory
    prints: str | None = UNKNOWN  # None: some of the lines that it was given

    def __call__(self, call: Call) -> str:
        effects = call.effects
        valued = f"{self.values} {self.reads} {self.writes} {self.enters}"
        others = f"{self.edits} {self.spares} {self.asks} {self.needs} {self.only}"
        given = call.parse(valued, others)
        if (
            given.may_have(self.asks)
            or (self.needs and not given.has(self.needs))
            or (self.only and not {flag for flag, _ in given.flags} <= {*f"{valued} {others}".split()})
        ):
            call.flag(self.harm)
        with effects.keeping_directory():
            for folder in given.values(self.enters):
                effects.enter(folder)
            for file in given.values(self.reads):
                effects.read(file)
            for file in given.values(self.writes):
                effects.write(file)
            if self.builds:
                effects.execute()
            elif self.acts:
                effects.add_to(".")
            self._touch(call, given)
        if self.prints is None:
            return UNKNOWN if given.operands else call.stdin or ""
        return self.prints

    def _touch(self, call: Call, given: Arguments) -> None:
        names, role = given.operands, self.operands
        if given.has(self.spares):
            role = Operands.READ
        elif given.has(self.edits):
            role = Operands.WRITTEN
        read: list[str] = []
        written: list[str] = []
        match role:
            case Operands.NONE if names:
                call.flag(self.harm)
            case Operands.TASKS:
                check_tasks(call, names)
            case Operands.CREATED:
                for name in names:
                    call.effects.add_to(name)
            case Operands.READ:
                read = names
            case Operands.WRITTEN:
                written = names or (["."] if self.builds else [])
            case Operands.IN_OUT:
                read, written = names[:1], names[1:]
            case Operands.INS_OUT:
                read, written = names[:-1], names[-1:]
            case Operands.OUT_INS:
                read, written = names[1:], names[:1]
        for name in read:
            call.effects.read(name)
        for name in written:
            call.effects.write(name)


@dataclass(frozen=True)
class Verbs:
    """A program whose first operand says what it does. A verb may be a glob; one that is not listed asks."""

    verbs: Table
    harm: Harm = Harm.UNKNOWN
    values: str = ""  # flags that take a value, before or after the verb
    enters: str = ""
    asks: str = ""
    rehearses: str = ""  # flags with which any verb only says what it would do
    bare: Rule | None = None  # with no verb; None if it then only prints

    def __call__(self, call: Call) -> str:
        valued = f"{call.valued} {self.values} {self.enters}"
        given, rest = call.parse(valued, self.asks), call.parse(valued, self.asks, leading=True).operands
        if given.may_have(self.asks):
            call.flag(self.harm)
        with call.effects.keeping_directory():
            for folder in given.values(self.enters):
                call.effects.enter(folder)
            if not rest:  # many such programs then take their verbs from their input
                return apply(self.bare or (Usage() if call.stdin is None else self.harm), replace(call, valued=valued))
            if rest[1:] == ["--help"] or {*given.values(self.rehearses)} - {"none", "false"}:
                return UNKNOWN
            words = [*call.words[: -len(rest)], *rest[1:]]
            return apply(
                self._rule_for(rest[0]), Call(f"{call.name} {rest[0]}", words, call.stdin, call.reader, valued)
            )

    def _rule_for(self, verb: str) -> Rule:
        for names, rule in self.verbs.items():
            if any(name == verb or ("*" in name and fnmatchcase(verb, name)) for name in names.split()):
                return rule
        return self.harm


LOOKS = Usage()
READS = Usage(Operands.READ)
ACTS = Usage(acts=True)


def only(verbs: str, harm: Harm, values: str = "", asks: str = "") -> Verbs:
    """A program that only looks when it is given one of these verbs."""
    return Verbs({verbs: LOOKS}, harm, values, asks=asks)
