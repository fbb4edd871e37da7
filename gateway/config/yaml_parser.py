"""Parses YAML with limits on its size, helpful errors, and ids and times kept as strings."""

import re
from pathlib import Path
from typing import Any

import yaml

from core.base.errors import ConfigError
from gateway.config.syntax_errors import UNICODE_SPACE_HINT, line_error

MAX_DEPTH = 32
MAX_VALUES = 100_000  # aliases can expand a small file into a huge one

_DECIMAL = re.compile(r"[-+]?(0|[1-9][\d_]*)(\.\d*)?([eE][-+]?\d+)?|[-+]?\.\d+")
_COMMON_MISTAKES = {
    r" *\t": "a tab; indent with spaces",
    r" *([\w.-]+:|-)? *[\xa0\u3000]": UNICODE_SPACE_HINT,
    r" *[\w.-]+：": "a full-width colon; type an ordinary one and a space",
    r"```": "a Markdown fence; delete that line",
}


def parse_yaml(text: str, path: Path) -> dict[str, Any]:
    """Parse a document whose top level is a mapping. `path` is only used in error messages."""
    try:
        _check_nesting(text, path)
        loader = yaml.CSafeLoader(text)
        root = loader.get_single_node()
        data = _Reader(loader, path).value(root, 0) if root else None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise _common_mistake_near(text, line, path) or line_error(path, line, cause) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise line_error(path, line, "a control character; save the file as plain UTF-8 text") from None
    if not isinstance(data, dict | None):
        raise line_error(path, 1, "expected `key: value` lines")
    return data or {}


def needs_quotes(text: str) -> bool:
    """Whether YAML 1.1 would take this text for another type, as it does `off` and `1.10`."""
    resolvers = yaml.CSafeLoader.yaml_implicit_resolvers.get(text[:1], ())
    return any(pattern.match(text) for _, pattern in resolvers)


def _common_mistake_near(text: str, line: int, path: Path) -> ConfigError | None:
    """Look for a common mistake in the three lines up to `line`.

    libyaml's own messages for these do not say what to do, and it often reports them a line or two late.
    """
    for number, content in list(enumerate(text.split("\n", line)[:line], 1))[-3:]:
        for pattern, cause in _COMMON_MISTAKES.items():
            if re.match(pattern, content[:200]):
                return line_error(path, number, cause)
    return None


def _check_nesting(text: str, path: Path) -> None:
    """Reject deep nesting before libyaml builds the tree, because its recursion has no limit."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_DEPTH:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise line_error(path, line, f"nested more than {MAX_DEPTH} deep")


class _Reader:
    """Turns YAML nodes into plain data.

    Keys and dates stay strings. So do ids and times such as `0123` and `12:30`, which YAML takes for numbers.
    """

    def __init__(self, loader: yaml.CSafeLoader, path: Path) -> None:
        self._loader, self._path, self._values = loader, path, 0

    def value(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise self._error(node, f"more than {MAX_VALUES:,} values, or an alias inside itself")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        kind = node.tag.rpartition(":")[2]
        if kind in ("timestamp", "value") or (kind in ("int", "float") and not _DECIMAL.fullmatch(node.value)):
            return node.value
        try:
            return self._loader.construct_object(node)
        except (ValueError, KeyError):
            raise self._error(node, f"not a valid {kind}") from None

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be a word")
            if not key.style and key.value[:1].isspace():
                raise self._error(key, UNICODE_SPACE_HINT)
            value = self.value(item, depth + 1)
            if key.value in own and own[key.value] != value:
                raise self._error(key, f"`{key.value}` is given twice; merge the two")
            if key.value != "<<":
                own[key.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._error(key, "`<<` needs a mapping")
                inherited = base | inherited
        return inherited | own

    def _error(self, node: yaml.Node, cause: str) -> ConfigError:
        return line_error(self._path, node.start_mark.line + 1, cause)
