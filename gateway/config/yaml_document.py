"""Edits a YAML document with ruamel.yaml, keeping its comments, order, quoting and indentation.

It edits ruamel's nodes, in which scalars are still text. Loaded values would follow YAML 1.2, which reads `off` and
`0123` differently from `yaml_parser`.
"""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from core.base.errors import ConfigError, UserError
from gateway.config import files, keys, yaml_parser
from gateway.config.keys import KeyPath
from gateway.config.yaml_lines import SourceLines
from gateway.config.yaml_parser import parse_yaml

_MAP_TAG, _SEQUENCE_TAG = "tag:yaml.org,2002:map", "tag:yaml.org,2002:seq"
_NESTED_KEY = re.compile(r"^[^\s-].*:(?: +[#&].*)?\n( +)[^\s-]", re.MULTILINE)
_FIRST_LIST_ITEM = re.compile(r"^( *)[^\s-].*:(?: +[#&].*)?\n\1( *)(- +)", re.MULTILINE)


class YamlDocument:
    """The text of a YAML file and its parsed data."""

    def __init__(self, text: str, path: Path) -> None:
        self.text, self._path = text, path
        self.data = parse_yaml(text, path)

    def put(self, key: KeyPath, value: Any) -> "YamlDocument":
        """Return a copy with `value` at `key`, as `keys.put` does. Raises if the edit does not read back."""
        wanted = keys.put(self.data, key, value)
        if _is_same(self.data, wanted):
            return self
        source = SourceLines(self.text)
        try:
            before, after = (_rewrite(source.content, self.data, data) for data in (self.data, wanted))
            edited = YamlDocument(source.with_change(before, after), self._path)
            if self._parse(before) == self.data and self._parse(after) == edited.data:
                return edited
        except (YAMLError, ConfigError):
            pass
        raise UserError("{key} cannot be changed safely here. Use `talaria config edit`.", key=keys.to_dotted(key))

    def _parse(self, text: str) -> dict[str, Any]:
        return parse_yaml(text, self._path)


def _rewrite(text: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    """Return `text`, whose data is `old`, as ruamel writes it with the data `new`."""
    if not new:
        return ""
    root = YAML().compose(text) or MappingNode(_MAP_TAG, [], flow_style=False)
    _prepare_for_writing(root)
    output = io.StringIO()
    _writer_like(text).serialize(_update_node(root, old, new), output)
    return output.getvalue()


def _prepare_for_writing(node: Node) -> None:
    """Work around two things that ruamel's writer gets wrong."""
    if isinstance(node, ScalarNode) and node.style == "|" and node.value.startswith(" "):
        node.style = '"'  # it would write the wrong indentation indicator, and so change the value
    if isinstance(name := node.anchor, str):  # it would rename the anchor, or drop it if no alias uses it
        node.anchor = Anchor()
        node.anchor.value, node.anchor.always_dump = name, True
    if isinstance(node, SequenceNode):
        for child in node.value:
            _prepare_for_writing(child)
    elif isinstance(node, MappingNode):
        for _, child in node.value:
            _prepare_for_writing(child)


def _writer_like(text: str) -> YAML:
    """Return a writer that indents as `text` does and wraps no lines."""
    nested_key, list_item = _NESTED_KEY.search(text), _FIRST_LIST_ITEM.search(text)
    indent = max(2, len(nested_key[1])) if nested_key else 2
    dash_offset, dash_width = (len(list_item[2]), len(list_item[3])) if list_item else (indent, 2)
    writer = YAML()
    writer.indent(mapping=indent, sequence=dash_offset + dash_width, offset=dash_offset)
    writer.width = files.MAX_FILE_BYTES
    return writer


def _update_node(node: Node, old: Any, new: Any) -> Node:
    """Return a node for `new` that reuses as much as it can of `node`, whose value is `old`."""
    if _is_same(old, new):
        return node
    if isinstance(node, MappingNode) and isinstance(new, dict) and new:
        node.value = _update_mapping(node, old, new)
    elif isinstance(node, SequenceNode) and isinstance(new, list) and new:
        node.value = _update_sequence(node, old, new)
    else:
        return _replace_node(node, new)
    return node


def _update_mapping(node: MappingNode, old: dict[str, Any], new: dict[str, Any]) -> list[tuple[Node, Node]]:
    entries = []
    for key, child in node.value:
        if key.value == "<<":
            entries.append((key, child))
        elif key.value in new:
            entries.append((key, _update_child(child, key, old[key.value], new[key.value])))
    written = {key.value for key, _ in entries}
    for name, value in new.items():
        is_inherited = name in old and _is_same(old[name], value)
        if name not in written and not is_inherited:
            entries.append((_new_node(name), _new_node(value)))
    return entries


def _update_sequence(node: SequenceNode, old: list[Any], new: list[Any]) -> list[Node]:
    if len(old) == len(new):
        return [_update_child(child, node, was, now) for child, was, now in zip(node.value, old, new, strict=True)]
    reusable = {repr(value): child for value, child in zip(old, node.value, strict=True)}
    return [reusable.pop(repr(value), None) or _new_node(value) for value in new]


def _update_child(child: Node, holder: Node, old: Any, new: Any) -> Node:
    """Update the node under a key or in a list. A changed alias is written out, so that its anchor keeps its value."""
    is_alias = child.start_mark.index < holder.start_mark.index
    return _new_node(new) if is_alias and not _is_same(old, new) else _update_node(child, old, new)


def _replace_node(node: Node, value: Any) -> Node:
    """Return a node for `value` with the quotes, anchor and end-of-line comment of `node`."""
    replacement = _new_node(value)
    if not (isinstance(node, ScalarNode) and isinstance(replacement, ScalarNode)):
        replacement.comment = node.comment
        return replacement
    if not (node.style in ("'", '"') and isinstance(value, str) and value.isprintable()):
        node.style = replacement.style
    node.ctag, node.value = replacement.ctag, replacement.value
    return node


def _new_node(value: Any) -> Node:
    node: Node
    if isinstance(value, dict):
        entries = [(_new_node(name), _new_node(item)) for name, item in value.items()]
        node = MappingNode(_MAP_TAG, entries, flow_style=not value)
    elif isinstance(value, list | tuple):
        node = SequenceNode(_SEQUENCE_TAG, [_new_node(item) for item in value], flow_style=not value)
    else:
        node = YAML().representer.represent_data(value)
        if isinstance(value, str) and not value.isprintable():
            node.style = '"'  # other styles would spread it over several lines
        elif isinstance(value, str) and yaml_parser.needs_quotes(value):
            node.style = "'"
    return node


def _is_same(old: Any, new: Any) -> bool:
    return repr(old) == repr(new)  # `==` takes 1 for True
