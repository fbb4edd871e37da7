"""Builds a command's argument parser and help from its function's signature."""

from __future__ import annotations

import argparse
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NoReturn

from core.base.command_words import join_free_text, normalize_name
from core.base.errors import UsageError
from core.base.files import expand_user
from core.base.text import Phrase, Text, join_text, lines
from core.commands.command import Arg, Command, translatable

_JSON = "_json"
MAX_OPTIONS = 500  # argparse takes time that grows with the square of their number


class HelpRequested(Exception):
    """Raised instead of running a command when its help was asked for."""

    def __init__(self, text: Text) -> None:
        self.text = text


class Parameter(NamedTuple):
    """One positional argument or flag of a command."""

    name: str
    kind: Any  # the type of one value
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
    """Parses one command's arguments, and formats its usage and help."""

    def __init__(self, command: Command) -> None:
        self._command = command
        _, *declared = inspect.signature(command.function).parameters.values()
        scope = inspect.unwrap(command.function).__globals__
        self.parameters = [_read_parameter(parameter, scope) for parameter in declared]
        self.positionals = [parameter for parameter in self.parameters if not parameter.is_flag]
        self._flags = {
            flag: parameter for parameter in self.parameters if parameter.is_flag for flag in parameter.flags
        }
        self.is_verbatim = any(parameter.arg.verbatim for parameter in self.parameters)

    @property
    def usage(self) -> str:
        return " ".join(parameter.usage for parameter in self.parameters)

    @property
    def short_usage(self) -> str:
        """The usage without the optional flags."""
        return " ".join(
            parameter.usage for parameter in self.parameters if parameter.is_required or not parameter.is_flag
        )

    def help(self, prefix: str) -> Text:
        rows = [
            (self._label(parameter), parameter.arg.help)
            for parameter in self.parameters
            if parameter.is_flag or parameter.arg.help
        ]
        options = format_help_rows([(f"  {label}", text) for label, text in rows])
        heading = f"{prefix}{self._command.path} {self.short_usage}".strip()
        paragraphs = map(translatable, (inspect.getdoc(self._command.function) or "").split("\n\n"))
        return join_text("\n\n", filter(None, (heading, *paragraphs, options)))

    def parse(self, words: Sequence[str], prefix: str) -> tuple[dict[str, Any], bool]:
        """Return the function's arguments, and whether `--json` was given."""
        end_of_flags = words.index("--") if "--" in words else len(words)
        leading = [self._normalize_flag(word) for word in words[:end_of_flags]]
        uses_h = any("-h" in parameter.flags for parameter in self.parameters)
        if "--help" in leading or ("-h" in leading and not uses_h):
            raise HelpRequested(self.help(prefix))
        if sum(word.startswith("-") and word != "-" for word in leading) > MAX_OPTIONS:
            raise UsageError("A command takes at most {limit} options.", limit=MAX_OPTIONS)
        # argparse's intermixed parsing ignores `--`. A NUL prefix keeps the words after it from being read as flags.
        escaped = [f"\0{word}" for word in words[end_of_flags + 1 :]]
        try:
            namespace, unknown = self._parser.parse_known_intermixed_args([*self._join_free_text(leading), *escaped])
            if unknown:
                cause = self._unexpected_word_error(unknown[0].removeprefix("\0"), vars(namespace))
                raise UsageError("{cause}", cause=cause)
        except UsageError as error:
            usage = f"{prefix}{self._command.path} {self.short_usage}".strip()
            raise UsageError("{cause} Usage: {usage}", cause=error.text, usage=usage) from None
        given = vars(namespace)
        as_json = given.pop(_JSON, False)
        for parameter in self.positionals:
            if given.get(parameter.name) in (None, []):
                given.pop(parameter.name, None)
            elif parameter.arg.joined or parameter.arg.verbatim:
                given[parameter.name] = join_free_text(given[parameter.name])
        return given, as_json or given.get("json", False)

    def parse_verbatim(self, text: str, prefix: str) -> dict[str, Any]:
        """Return the arguments of a command that takes the rest of its line exactly as typed."""
        if not text and self.parameters[0].is_required:
            raise UsageError("Usage: {usage}", usage=f"{prefix}{self._command.path} {self.usage}")
        return {self.parameters[0].name: text} if text else {}

    @cached_property
    def _parser(self) -> argparse.ArgumentParser:
        parser = _Parser(prog="", usage="", add_help=False)
        for parameter in self.parameters:
            options: dict[str, Any] = {"metavar": parameter.metavar, "type": _converter(parameter)}
            if not parameter.is_flag:
                several = parameter.many or parameter.arg.joined or parameter.arg.verbatim
                one, many = (None, "+") if parameter.is_required else ("?", "*")
                count = many if several else one
                parser.add_argument(parameter.name, **options, nargs=count, default=None)
                continue
            if parameter.kind is bool:
                options = {"action": "store_true"}
            elif parameter.many:
                options |= {"action": "extend", "nargs": "+" if parameter.arg.many else 1}
            parser.add_argument(
                *parameter.flags,
                dest=parameter.name,
                required=parameter.is_required,
                default=argparse.SUPPRESS,
                **options,
            )
        if all(parameter.name != "json" for parameter in self.parameters):
            parser.add_argument("--json", dest=_JSON, action="store_true")
        return parser

    def _normalize_flag(self, word: str) -> str:
        """Repair a known flag whose two hyphens a web page turned into a dash, or that a phone capitalised."""
        name, equals, value = ("--" + word[1:] if word.startswith(("–", "—")) else word).partition("=")
        flag = normalize_name(name) if name.startswith("--") else ""
        return flag + equals + value if flag == "--json" or flag in self._flags else word

    def _join_free_text(self, words: Sequence[str]) -> Iterator[str]:
        """Join the words after a free-text flag into one value, as in `Oven --body check the seal`.

        The value runs up to the next flag. This applies only once every positional argument has been given.
        """
        missing_positionals, index = len(self.positionals), 0
        while index < len(words):
            word = words[index]
            yield word
            index += 1
            flag = self._flags.get(word)
            if flag is None:
                if not word.startswith("-"):
                    missing_positionals -= 1
            elif flag.kind is not bool and index < len(words):
                start, value = index, words[index]
                index += 1
                # A value with a space in it was quoted, so it is already complete.
                if flag.arg.joined and missing_positionals <= 0 and " " not in value and not value.startswith("--"):
                    while index < len(words) and not (words[index].startswith("--") or words[index] in self._flags):
                        index += 1
                    value = join_free_text(words[start:index])
                yield value

    def _unexpected_word_error(self, word: str, given: dict[str, Any]) -> Text:
        if word.startswith("-"):
            long_flags = [flag.removeprefix("--") for flag in (*self._flags, "--json") if flag.startswith("--")]
            hint = did_you_mean(word.lstrip("-"), long_flags, "--")
            if not hint and any(parameter.arg.joined for parameter in self.positionals):
                hint = " ", Phrase("If it is part of the text, put the whole text in quotes.")
            return Phrase("Unknown option {word}.", word=word), hint
        if any(parameter.kind in (str, Path) and given.get(parameter.name) for parameter in self.parameters):
            return Phrase("Unexpected {word}: put quotes around a value that has spaces.", word=word)
        return Phrase("Unexpected {word}.", word=word)

    @staticmethod
    def _label(parameter: Parameter) -> str:
        value = "" if parameter.kind is bool else parameter.metavar
        return f"{', '.join(parameter.flags)} {value}".strip() if parameter.is_flag else value


@cache
def grammar_of(command: Command) -> Grammar:
    return Grammar(command)


def format_help_rows(rows: Sequence[tuple[str, str]]) -> Text:
    """Format names in one column and their help in another."""
    width = max((len(name) for name, _ in rows), default=0)
    return lines(*((f"{name:{width}}  ", translatable(text)) if text else name for name, text in rows))


def did_you_mean(word: str, known: Sequence[str], prefix: str = "") -> Text:
    """Suggest the known name that `word` starts or resembles, or return ""."""
    completions = [name for name in known if len(word) > 2 and name.startswith(word)]
    matches = sorted(completions, key=len) or get_close_matches(word[:100], known, n=1)
    return (" ", Phrase("Did you mean {word}?", word=prefix + matches[0])) if matches else ""


class _Parser(argparse.ArgumentParser):
    """Raises `UsageError` with a translatable message, instead of printing and exiting."""

    def error(self, message: str) -> NoReturn:
        cause = message.removeprefix("argument ")
        subject, _, detail = cause.partition(": ")
        if subject == "the following arguments are required":
            raise UsageError("Missing {names}.", names=detail)
        if detail.startswith("expected "):
            raise UsageError("{name} needs a value.", name=subject)
        raise UsageError("{cause}", cause=f"{cause[0].upper()}{cause[1:]}.")


def _read_parameter(declared: inspect.Parameter, scope: dict[str, Any]) -> Parameter:
    """Read a parameter's value type, whether it is a list, and its `Arg` details from its annotation."""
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


def _converter(parameter: Parameter) -> Callable[[str], Any]:
    """Return the function that argparse uses to turn a word into this parameter's value."""
    if parameter.is_flag:
        name = parameter.flags[0]
    else:
        name = parameter.name.upper() if parameter.choices else parameter.metavar

    def convert(word: str) -> Any:
        if parameter.arg.joined and not parameter.is_flag and not word.startswith("\0"):
            return word  # unchanged, because `join_free_text` needs to know how it was typed
        word = word.removeprefix("\0")
        if parameter.kind is Path:
            return expand_user(word)
        if parameter.choices:
            typed = normalize_name(word).rstrip(".")
            for choice in parameter.choices:
                if normalize_name(str(choice)) == typed:
                    return choice
            raise UsageError(
                "{name}: {word} is not one of {choices}.",
                name=name,
                word=word,
                choices=", ".join(map(str, parameter.choices)),
            )
        try:
            value = parameter.kind(word)
        except ValueError:
            if parameter.kind is int:
                raise UsageError("{name}: {word} is not a whole number.", name=name, word=word) from None
            raise UsageError("{name}: {word} is not a number.", name=name, word=word) from None
        if parameter.kind in (int, float) and not abs(value) < 2**63:
            raise UsageError("{name}: {word} is out of range.", name=name, word=word)
        return value

    return convert
