"""Turns the parser's nodes into the words that a program would be given."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from tree_sitter import Node

from core.guard.shell.context import ShellContext
from core.guard.shell.parsing import UnparsableCommand, node_text
from core.guard.words import ANY_NAME, UNKNOWN, is_literal, may_match_many

MAX_BRACE_WORDS = 256  # from one word's braces

# Marks for syntax that acts only outside quotes. Like all control characters, they are refused in a command.
WORD_BREAK, _OPEN, _COMMA, _CLOSE = "\x03\x04\x05\x06"
_TO_MARKS = str.maketrans("{,}", _OPEN + _COMMA + _CLOSE)
_FROM_MARKS = str.maketrans(_OPEN + _COMMA + _CLOSE, "{,}")
_BRACES = re.compile(f"{_OPEN}([^{_OPEN}{_CLOSE}]*){_CLOSE}")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_QUOTED_ESCAPE = re.compile(r'\\\n|\\([$`"\\])')
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_EXPANSIONS = ("simple_expansion", "expansion", "arithmetic_expansion", *_SUBSTITUTIONS)
_PARAMETER = re.compile(r"\$\{?(\w+|[@*#?$!-])(.*?)\}?", re.DOTALL)
_WELL_KNOWN = {"HOME": "~", "TALARIA_HOME": "~/.talaria", "HERMES_HOME": "~/.hermes", "TMPDIR": "/tmp"}
_WELL_KNOWN |= {"XDG_CONFIG_HOME": "~/.config", "KUBECONFIG": "~/.kube/config"}
_WELL_KNOWN |= dict.fromkeys(("USER", "UID", "HOSTNAME", "RANDOM", "SECONDS", "$", "?", "#", "!"), ANY_NAME)


class Expander:
    """Expands quotes, variables, braces and command substitutions in one parsed script."""

    def __init__(self, reader: ShellContext, source: bytes) -> None:
        self._reader, self._source = reader, source

    def words(self, nodes: Iterable[Node]) -> list[str]:
        """Expand nodes into a program's arguments."""
        pieces: list[str] = []
        end = None
        for node in nodes:
            # The parser splits a word at a line continuation, where the shell joins it.
            if end is not None and self._source[end : node.start_byte] in (b"", b"\\\n"):
                pieces[-1] += self._expand(node)
            else:
                pieces.append(self._expand(node))
            end = node.end_byte
        return [word for piece in pieces for each in _expand_braces(piece) for word in _split(each)]

    def value(self, node: Node) -> str:
        """Expand a node into a single word, as in an assignment."""
        return self._expand(node, quoted=True).translate(_FROM_MARKS).replace(WORD_BREAK, " ")

    def interpolate(self, node: Node, start: int, end: int) -> str:
        """Expand the inside of double quotes or of a here-document."""
        pieces = []
        for child in node.named_children:
            if child.type in _EXPANSIONS:
                pieces += [self._between(start, child.start_byte), self._expand(child, quoted=True)]
                start = child.end_byte
        return "".join(pieces) + self._between(start, end)

    def scan(self, node: Node) -> None:
        """Analyse the commands inside a test, an arithmetic expression or a pattern, ignoring its own value."""
        if node.type in _SUBSTITUTIONS:
            self._substitute(node)
        elif node.named_child_count:
            for child in node.named_children:
                self.scan(child)
        elif node.type != "raw_string":
            _check_for_missed_commands(node_text(node))

    def _expand(self, node: Node, *, quoted: bool = False) -> str:
        match node.type:
            case "command_name" | "concatenation" | "translated_string":
                return "".join(self._expand(child, quoted=quoted) for child in node.children)
            case "raw_string":
                return node_text(node)[1:-1]
            case "ansi_c_string":
                return _unescape(node_text(node)[2:-1])
            case "string":
                return self.interpolate(node, self._source.index(b'"', node.start_byte) + 1, node.end_byte - 1)
            case "simple_expansion" | "expansion" | "command_substitution":
                value = self._substitute(node).rstrip("\n") if node.type in _SUBSTITUTIONS else self._parameter(node)
                return value if quoted else re.sub(r"\s+", WORD_BREAK, value)
            case "process_substitution" | "array":
                self.scan(node)
                return f"/dev/fd/{UNKNOWN}" if node.type in _SUBSTITUTIONS else UNKNOWN
            case "arithmetic_expansion" | "brace_expression":
                self.scan(node)
                return ANY_NAME
            case _ if node.named_child_count:
                raise UnparsableCommand
            case _:
                return _expand_unquoted(node_text(node))

    def _between(self, start: int, end: int) -> str:
        text = self._source[start:end].decode()
        _check_for_missed_commands(text)
        return _QUOTED_ESCAPE.sub(lambda found: found[1] or "", text)

    def _substitute(self, node: Node) -> str:
        text = node_text(node).lstrip()
        if text.startswith("`") and ("\\" in text or text.count("`") != 2):  # the shell reads these twice
            raise UnparsableCommand
        self._reader.effects.is_dynamic = True
        with self._reader.subshell():
            return self._reader.sequence(node.named_children, UNKNOWN if text.startswith(">") else None)

    def _parameter(self, node: Node) -> str:
        self.scan(node)
        text = node_text(node)
        found = _PARAMETER.fullmatch(text.lstrip())
        if found is None:
            raise UnparsableCommand
        name, operation = found.groups()
        reader, effects = self._reader, self._reader.effects
        value = reader.variables.get(name)
        if value is None:
            value = effects.directory if name == "PWD" else _WELL_KNOWN.get(name, UNKNOWN)
        effects.is_dynamic |= not is_literal(value) or name not in reader.variables
        if operation.endswith("@P") or (name == "!" and operation):  # these evaluate the value
            raise UnparsableCommand
        return text[: len(text) - len(text.lstrip())] + (
            ANY_NAME if name == "#" else _apply_parameter_operation(value, operation)
        )


def _apply_parameter_operation(value: str, operation: str) -> str:
    """Approximate the result of `${name…}`, closely enough to tell where a path leads."""
    if not operation or (value and operation.startswith((":?", "?", ":-", ":="))):
        return value
    if operation == "##*/":
        return ANY_NAME
    if re.fullmatch(r"%[^/]*|//?[^/]+/[^/]*", operation) and may_match_many(value):
        return posixpath.join(posixpath.dirname(value), ANY_NAME) if UNKNOWN not in value else UNKNOWN
    if operation.startswith("%.") and "/" not in operation:
        return posixpath.splitext(value)[0] + ANY_NAME
    return UNKNOWN


def _expand_unquoted(text: str) -> str:
    _check_for_missed_commands(text)
    if "\\" not in text and "\n" not in text:
        return text.translate(_TO_MARKS)
    parts = _ESCAPE.split(text)  # the escaped characters are at the odd places
    if any("\n" in part for part in parts[::2]):  # the parser has run two lines together
        raise UnparsableCommand
    return "".join(part.strip("\n") if index % 2 else part.translate(_TO_MARKS) for index, part in enumerate(parts))


def _unescape(text: str) -> str:
    """Decode the escapes of `$'…'`. A numeric escape becomes unknown, because it is used only to hide a character."""
    simple = {"n": "\n", "t": "\t", "r": " ", "\\": "\\", "'": "'", '"': '"'}
    return _ESCAPE.sub(lambda found: simple.get(found[1], UNKNOWN), text)


def _check_for_missed_commands(text: str) -> None:
    """Reject text that contains a command substitution.

    The parser overlooks some substitutions in here-documents and in `${…}`, and reports no error.
    """
    if "`" in text or "$(" in text:
        bare = _ESCAPE.sub("", text)
        if "`" in bare or "$(" in bare:
            raise UnparsableCommand


def _expand_braces(word: str) -> list[str]:
    done: list[str] = []
    waiting = [word]
    while waiting:
        if len(done) + len(waiting) > MAX_BRACE_WORDS:
            raise UnparsableCommand
        found = _BRACES.search(word := waiting.pop())
        if found is None:
            done.append(word.translate(_FROM_MARKS))
            continue
        choices = found[1].split(_COMMA) if _COMMA in found[1] else [f"{{{found[1]}}}"]
        waiting += [word[: found.start()] + choice + word[found.end() :] for choice in reversed(choices)]
    return done


def _split(word: str) -> list[str]:
    return [part for part in word.split(WORD_BREAK) if part] if WORD_BREAK in word else [word]
