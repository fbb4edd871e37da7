"""The building blocks of program rules. Lists of flags and of subcommands are space-separated strings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from core.guard.effects import Effects
from core.guard.harms import Harm
from core.guard.shell.context import ShellContext
from core.guard.words import UNKNOWN, word_set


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
        takes_value = word_set(value_flags)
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


@dataclass(frozen=True)
class Verbs:
    """A rule for a program that is destructive if one of its first `depth` operands matches one of these globs."""

    globs: str
    harm: Harm
    values: str = ""  # flags that take a value
    depth: int = 2

    def __call__(self, call: ProgramCall) -> str:
        given = call.parse(self.values)
        if {*given.values("--dry-run --simulate")} - {"none", "false"}:
            return UNKNOWN
        for operand in given.operands[: self.depth]:
            if any(fnmatchcase(operand, glob) for glob in self.globs.split()):
                call.effects.flag(self.harm, f"{call.name} {operand}")
        return UNKNOWN


@dataclass(frozen=True)
class Flags:
    """A rule for a program that is destructive with one of these flags."""

    flags: str
    harm: Harm

    def __call__(self, call: ProgramCall) -> str:
        return call.flag(self.harm) if call.parse().has(self.flags) else UNKNOWN
