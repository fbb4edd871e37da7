"""A command's arguments and help, read from its function's signature."""

from __future__ import annotations

import argparse
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

from core.base.command_words import join_free_text, normalize_name
from core.base.errors import UsageError
from core.base.files import expand_user
from core.base.text import Phrase, Text, join_text, lines
from core.commands.command import Arg, Command, translatable

_JSON = "_json"
MAX_OPTIONS = 500  # argparse takes time that grows with the square of their number


class HelpRequested(Exception):
    def __init__(self, text: Text) -> None:
        self.text = text


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Any  # of one value
    many: bool
    is_flag: bool
    default: Any
    arg: Arg

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def flags(self) -> tuple[str, ...]:
        return f"--{self.name.rstrip('_').replace('_', '-')}", *self.arg.flags

    @property
    def choices(self) -> tuple[Any, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    @property
    def metavar(self) -> str:
        return self.arg.metavar or "|".join(map(str, self.choices)) or self.name.rstrip("_").upper()

    @property
    def usage(self) -> str:
        value = "" if self.kind is bool else self.metavar + ("…" if self.many and not self.is_flag else "")
        text = f"{self.flags[0]} {value}".strip() if self.is_flag else value
        return text if self.is_required else f"[{text}]"


class Grammar:
    def __init__(self, command: Command) -> None:
        self._command = command
        _, *declared = inspect.signature(command.function).parameters.values()
        scope = inspect.unwrap(command.function).__globals__
        self.parameters = [_read_parameter(each, scope) for each in declared]
        self.positionals = [each for each in self.parameters if not each.is_flag]
        self._flags = {flag: each for each in self.parameters if each.is_flag for flag in each.flags}
        self.is_verbatim = any(each.arg.verbatim for each in self.parameters)

    @property
    def usage(self) -> str:
        return " ".join(each.usage for each in self.parameters)

    @property
    def short_usage(self) -> str:
        return " ".join(each.usage for each in self.parameters if each.is_required or not each.is_flag)

    def help(self, prefix: str) -> Text:
        rows = [(self._label(each), each.arg.help) for each in self.parameters if each.is_flag or each.arg.help]
        options = format_help_rows([(f"  {label}", text) for label, text in rows])
        heading = f"{prefix}{self._command.path} {self.short_usage}".strip()
        paragraphs = map(translatable, (inspect.getdoc(self._command.function) or "").split("\n\n"))
        return join_text("\n\n", filter(None, (heading, *paragraphs, options)))

    def parse(self, words: Sequence[str], prefix: str) -> tuple[dict[str, Any], bool]:
        """The function's arguments, and whether `--json` was given."""
        before_end = [self._normalize_flag(word) for word in (words[: words.index("--")] if "--" in words else words)]
        if "--help" in before_end or ("-h" in before_end and not any("-h" in p.flags for p in self.parameters)):
            raise HelpRequested(self.help(prefix))
        if sum(word.startswith("-") and word != "-" for word in before_end) > MAX_OPTIONS:
            raise UsageError("A command takes at most {limit} options.", limit=MAX_OPTIONS)
        try:
            # Intermixed parsing forgets `--`, so the words after it are disguised instead.
            guarded = [*self._join_free_text(before_end), *(f"\0{word}" for word in words[len(before_end) + 1 :])]
            namespace, unknown = self._parser.parse_known_intermixed_args(guarded)
            if unknown:
                raise UsageError(
                    "{cause}", cause=self._unexpected_word_error(unknown[0].removeprefix("\0"), vars(namespace))
                )
        except UsageError as error:
            usage = f"{prefix}{self._command.path} {self.short_usage}".strip()
            raise UsageError("{cause} Usage: {usage}", cause=error.text, usage=usage) from None
        given = vars(namespace)
        as_json = given.pop(_JSON, False)
        for each in self.positionals:
            if given.get(each.name) in (None, []):
                given.pop(each.name, None)
            elif each.arg.joined or each.arg.verbatim:
                given[each.name] = join_free_text(given[each.name])
        return given, as_json or given.get("json", False)

    def parse_verbatim(self, text: str, prefix: str) -> dict[str, Any]:
        if not text and self.parameters[0].is_required:
            raise UsageError("Usage: {usage}", usage=f"{prefix}{self._command.path} {self.usage}")
        return {self.parameters[0].name: text} if text else {}

    @cached_property
    def _parser(self) -> argparse.ArgumentParser:
        parser = _Parser(prog="", usage="", add_help=False)
        for each in self.parameters:
            options: dict[str, Any] = {"metavar": each.metavar, "type": _converter(each)}
            if not each.is_flag:
                several = each.many or each.arg.joined or each.arg.verbatim
                count = ("+" if several else None) if each.is_required else ("*" if several else "?")
                parser.add_argument(each.name, **options, nargs=count, default=None)
                continue
            if each.kind is bool:
                options = {"action": "store_true"}
            elif each.many:
                options |= {"action": "extend", "nargs": "+" if each.arg.many else 1}
            parser.add_argument(
                *each.flags, dest=each.name, required=each.is_required, default=argparse.SUPPRESS, **options
            )
        if all(each.name != "json" for each in self.parameters):
            parser.add_argument("--json", dest=_JSON, action="store_true")
        return parser

    def _normalize_flag(self, word: str) -> str:
        """Web pages typeset the two hyphens of a flag as one dash, and phones capitalise it."""
        name, equals, value = ("--" + word[1:] if word.startswith(("–", "—")) else word).partition("=")
        flag = normalize_name(name) if name.startswith("--") else ""
        return flag + equals + value if flag == "--json" or flag in self._flags else word

    def _join_free_text(self, words: Sequence[str]) -> Iterator[str]:
        """Once every positional is there, a flag for prose takes all up to the next: `Oven --body check the seal`."""
        missing, at = len(self.positionals), 0
        while at < len(words):
            flag, start = self._flags.get(words[at]), at + 1
            yield words[at]
            at = start
            if flag is None:
                missing -= not words[at - 1].startswith("-")
            elif flag.kind is not bool and at < len(words):
                at += 1
                is_open = flag.arg.joined and missing <= 0 and " " not in words[start] and words[start][:2] != "--"
                while is_open and at < len(words) and not (words[at].startswith("--") or words[at] in self._flags):
                    at += 1
                yield join_free_text(words[start:at]) if is_open else words[start]

    def _unexpected_word_error(self, word: str, given: dict[str, Any]) -> Text:
        if word.startswith("-"):
            hint = did_you_mean(
                word.lstrip("-"), [each[2:] for each in (*self._flags, "--json") if each[:2] == "--"], "--"
            )
            if not hint and any(each.arg.joined for each in self.positionals):
                hint = " ", Phrase("If it is part of the text, put the whole text in quotes.")
            return Phrase("Unknown option {word}.", word=word), hint
        if any(each.kind in (str, Path) and given.get(each.name) for each in self.parameters):
            return Phrase("Unexpected {word}: put quotes around a value that has spaces.", word=word)
        return Phrase("Unexpected {word}.", word=word)

    @staticmethod
    def _label(each: Parameter) -> str:
        value = "" if each.kind is bool else each.metavar
        return f"{', '.join(each.flags)} {value}".strip() if each.is_flag else value


@cache
def grammar_of(command: Command) -> Grammar:
    return Grammar(command)


def format_help_rows(rows: Sequence[tuple[str, str]]) -> Text:
    """Names in one column, and their help in another."""
    width = max((len(name) for name, _ in rows), default=0)
    return lines(*((f"{name:{width}}  ", translatable(text)) if text else name for name, text in rows))


def did_you_mean(word: str, known: Sequence[str], prefix: str = "") -> Text:
    begun = [each for each in known if len(word) > 2 and each.startswith(word)]
    near = sorted(begun, key=len) or get_close_matches(word[:100], known, n=1)
    return (" ", Phrase("Did you mean {word}?", word=prefix + near[0])) if near else ""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        cause = message.removeprefix("argument ")
        subject, _, detail = cause.partition(": ")
        if subject == "the following arguments are required":
            raise UsageError("Missing {names}.", names=detail)
        if detail.startswith("expected "):
            raise UsageError("{name} needs a value.", name=subject)
        raise UsageError("{cause}", cause=f"{cause[0].upper()}{cause[1:]}.")


def _read_parameter(declared: inspect.Parameter, scope: dict[str, Any]) -> Parameter:
    # Only this annotation is resolved: the context's and the return type's may be imported for type checking alone.
    holder = types.SimpleNamespace(__annotations__={"kind": declared.annotation})
    kind, arg, many = typing.get_type_hints(holder, scope, include_extras=True)["kind"], Arg(), False
    while (origin := typing.get_origin(kind)) and origin is not Literal:
        kind, *details = typing.get_args(kind)
        many |= origin not in (Annotated, typing.Union, types.UnionType)
        for extra in details:
            if isinstance(extra, Arg):
                arg = Arg(**(vars(arg) | {name: value for name, value in vars(extra).items() if value}))
    return Parameter(declared.name, kind, many, declared.kind is declared.KEYWORD_ONLY, declared.default, arg)


def _converter(each: Parameter) -> Callable[[str], Any]:
    name = each.flags[0] if each.is_flag else each.name.upper() if each.choices else each.metavar

    def convert(word: str) -> Any:
        if each.arg.joined and not each.is_flag and not word.startswith("\0"):
            return word  # for `as_prose`
        word = word.removeprefix("\0")
        if each.kind is Path:
            return expand_user(word)
        if each.choices:
            typed = normalize_name(word).rstrip(".")
            for choice in each.choices:
                if normalize_name(str(choice)) == typed:
                    return choice
            raise UsageError(
                "{name}: {word} is not one of {choices}.",
                name=name,
                word=word,
                choices=", ".join(map(str, each.choices)),
            )
        try:
            value = each.kind(word)
        except ValueError:
            if each.kind is int:
                raise UsageError("{name}: {word} is not a whole number.", name=name, word=word) from None
            raise UsageError("{name}: {word} is not a number.", name=name, word=word) from None
        if each.kind in (int, float) and not abs(value) < 2**63:
            raise UsageError("{name}: {word} is out of range.", name=name, word=word)
        return value

    return convert
