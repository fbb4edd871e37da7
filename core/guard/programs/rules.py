"""The building blocks of program rules. Lists of flags and of subcommands are space-separated strings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase

from core.guard.effects import Effects
from core.guard.harms import Harm
from core.guard.shell.context import ShellContext
from core.guard.words import UNKNOWN, word_set

_RISKY_TASKS = word_set(
    """
    apply bootstrap changepassword cleanup console createsuperuser dbshell decommission delete deploy destroy down
    downgrade drop dropdb erase eval exec flush flyway fresh install kill liquibase loaddata migrate nuke provision
    prune publish purge push reboot release reload remove reset restart restore revoke rm rollback rollout rotate runner
    seed shell ship shutdown stop teardown tinker truncate uninstall upgrade upload wipe
    """
)
_SAFE_TASKS = word_set("assemble bench build bundle check compile configure docs lint list show spec status test tests")


@dataclass(frozen=True)
class ParsedArguments:
    flags: list[tuple[str, str]]  # each with its value, or ""
    operands: list[str]

    def has(self, names: str) -> bool:
        return bool(self.flags) and bool(self.values(names))

    def values(self, names: str) -> list[str]:
        wanted = names.split()
        return [value for flag, value in self.flags if flag in wanted]

    def has_abbreviated(self, names: str) -> bool:
        """Like `has`, but also matches a prefix of a long flag, which many programs accept."""
        long = [flag for flag, _ in self.flags if flag.startswith("--") and len(flag) > 3]
        return self.has(names) or any(name.startswith(flag) for flag in long for name in names.split())


@dataclass(frozen=True)
class ProgramCall:
    """One program and its arguments, as a rule receives them."""

    name: str  # with the subcommands read so far, such as `git stash`
    words: Sequence[str]
    stdin: str | None
    reader: ShellContext
    value_flags: str = ""  # the program's flags that take a value after any subcommand

    @property
    def effects(self) -> Effects:
        return self.reader.effects

    def flag(self, harm: Harm) -> str:
        """Flag a harm. Returns unknown output, so that a rule can end with `return call.flag(…)`."""
        self.effects.flag(harm, self.name)
        return UNKNOWN

    def parse(
        self, value_flags: str = "", single_dash_flags: str = "", *, stop_at_operand: bool = False
    ) -> ParsedArguments:
        """Split the arguments into flags and operands.

        `single_dash_flags` names flags such as `-delete`, which would otherwise be read as separate letters.
        """
        takes_value = word_set(f"{self.value_flags} {value_flags}")
        parsed, words = ParsedArguments([], []), iter(self.words)
        for word in words:
            name, equals, value = word.partition("=")
            if word == "--":
                parsed.operands.extend(words)
            elif not word.startswith("-") or word == "-":
                parsed.operands.extend([word, *words] if stop_at_operand else [word])
            elif word.startswith("--") or name in takes_value or name in single_dash_flags.split():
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


RuleFunction = Callable[[ProgramCall], str]  # notes a call's effects, and returns what it would print
Rule = RuleFunction | Harm  # a `Harm` always needs approval
RuleTable = Mapping[str, Rule]


def apply(rule: Rule, call: ProgramCall) -> str:
    return call.flag(rule) if isinstance(rule, Harm) else rule(call)


def index_by_name(table: RuleTable) -> dict[str, Rule]:
    return {name: rule for names, rule in table.items() for name in names.split()}


def check_tasks(call: ProgramCall, names: Iterable[str]) -> None:
    """Flag a project's scripts and targets by their names, because the guard cannot read what they do."""
    for name in names:
        words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name.partition("=")[0])]
        if name == "--release":  # how to build, not what to do
            continue
        if name.startswith(UNKNOWN):
            call.flag(Harm.UNRESOLVED)
        elif _RISKY_TASKS.intersection(words) and (_SAFE_TASKS.isdisjoint((words[0], words[-1])) or "and" in words):
            call.effects.flag(Harm.TASK, name)


class Operands(Enum):
    """What a program does with its operands."""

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
class ProgramRule:
    """A rule for a program or a subcommand that is harmless within these bounds."""

    operands: Operands = Operands.WORDS
    values: str = ""  # flags whose value is no file
    reads: str = ""  # flags whose value is read
    writes: str = ""  # flags whose value is written
    chdir_flags: str = ""  # flags whose value is the directory to work in
    in_place_flags: str = ""  # flags with which the operands are written
    read_only_flags: str = ""  # flags with which the operands are only read
    risky_flags: str = ""  # flags that make it harmful
    required_flags: str = ""  # it is harmful without one of these flags
    allowed_flags: str = ""  # it is harmful with any flag but these and the ones above
    harm: Harm = Harm.UNKNOWN
    changes_files: bool = False  # it changes files in its directory
    runs_project_code: bool = False  # it runs the code of the project in its directory
    prints: str | None = UNKNOWN  # None: some of the lines that it was given

    def __call__(self, call: ProgramCall) -> str:
        effects = call.effects
        value_flags = f"{self.values} {self.reads} {self.writes} {self.chdir_flags}"
        others = " ".join(
            (self.in_place_flags, self.read_only_flags, self.risky_flags, self.required_flags, self.allowed_flags)
        )
        given = call.parse(value_flags, others)
        if (
            given.has_abbreviated(self.risky_flags)
            or (self.required_flags and not given.has(self.required_flags))
            or (self.allowed_flags and not {flag for flag, _ in given.flags} <= {*f"{value_flags} {others}".split()})
        ):
            call.flag(self.harm)
        with effects.preserve_directory():
            for folder in given.values(self.chdir_flags):
                effects.change_directory(folder)
            for file in given.values(self.reads):
                effects.read(file)
            for file in given.values(self.writes):
                effects.write(file)
            if self.runs_project_code:
                effects.execute()
            elif self.changes_files:
                effects.create_or_append(".")
            self._record_operands(call, given)
        if self.prints is None:
            return UNKNOWN if given.operands else call.stdin or ""
        return self.prints

    def _record_operands(self, call: ProgramCall, given: ParsedArguments) -> None:
        names, role = given.operands, self.operands
        if given.has(self.read_only_flags):
            role = Operands.READ
        elif given.has(self.in_place_flags):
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
                    call.effects.create_or_append(name)
            case Operands.READ:
                read = names
            case Operands.WRITTEN:
                written = names or (["."] if self.runs_project_code else [])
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
class Subcommands:
    """A rule for a program whose first operand is a subcommand. Names may be globs; an unlisted one is flagged."""

    rules: RuleTable
    harm: Harm = Harm.UNKNOWN
    values: str = ""  # flags that take a value, before or after the subcommand
    chdir_flags: str = ""
    risky_flags: str = ""
    dry_run_flags: str = ""  # flags with which any subcommand only says what it would do
    default: Rule | None = None  # with no subcommand; None if it then only prints

    def __call__(self, call: ProgramCall) -> str:
        value_flags = f"{call.value_flags} {self.values} {self.chdir_flags}"
        given, rest = (
            call.parse(value_flags, self.risky_flags),
            call.parse(value_flags, self.risky_flags, stop_at_operand=True).operands,
        )
        if given.has_abbreviated(self.risky_flags):
            call.flag(self.harm)
        with call.effects.preserve_directory():
            for folder in given.values(self.chdir_flags):
                call.effects.change_directory(folder)
            if not rest:  # many such programs then take their subcommands from their input
                return apply(
                    self.default or (ProgramRule() if call.stdin is None else self.harm),
                    replace(call, value_flags=value_flags),
                )
            if rest[1:] == ["--help"] or {*given.values(self.dry_run_flags)} - {"none", "false"}:
                return UNKNOWN
            words = [*call.words[: -len(rest)], *rest[1:]]
            return apply(
                self._rule_for(rest[0]),
                ProgramCall(f"{call.name} {rest[0]}", words, call.stdin, call.reader, value_flags),
            )

    def _rule_for(self, subcommand: str) -> Rule:
        for names, rule in self.rules.items():
            if any(name == subcommand or ("*" in name and fnmatchcase(subcommand, name)) for name in names.split()):
                return rule
        return self.harm


HARMLESS = ProgramRule()
READS_FILES = ProgramRule(Operands.READ)
CHANGES_FILES = ProgramRule(changes_files=True)


def allow_only(subcommands: str, harm: Harm, values: str = "", risky_flags: str = "") -> Subcommands:
    """A rule for a program that is harmless only with one of these subcommands."""
    return Subcommands({subcommands: HARMLESS}, harm, values, risky_flags=risky_flags)
