"""Changes one value in YAML text by replacing as few characters as it can. Everything else stays byte for byte."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from core.refusal import Refusal
from gateway.config import files, keys
from gateway.config.keys import Key

MOST_SPLICES = 20  # each costs a parse, so past this many a value is written afresh

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # as libyaml counts lines
_COLON = re.compile(r"[ \t]*:")
_ANCHOR = re.compile(r"\s*&\S+")
_DASH = re.compile(r"(?:\s|[&!]\S*|#.*)*+-")  # past anchors, tags and comments


def _differences(old: Any, new: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """The smallest changes, so that comments between entries last. Additions come first, so nothing is left empty."""
    if isinstance(old, dict) and isinstance(new, dict) and (new or not key):
        for name, item in new.items():
            yield from _differences(old.get(name), item, (*key, name))
        yield from (((*key, name), None) for name in old if name not in new)
    elif isinstance(old, list) and isinstance(new, list) and new and len(old) == len(new):
        for index, item in enumerate(new):
            yield from _differences(old[index], item, (*key, str(index)))
    elif isinstance(old, list) and isinstance(new, list) and new:
        kept, dropped = 0, []
        for index, item in enumerate(old):
            if repr(new[kept : kept + 1]) == repr([item]):
                kept += 1
            else:
                dropped.append(index)
        yield from (((*key, str(index)), item) for index, item in enumerate(new[kept:], len(old)))
        yield from (((*key, str(index)), None) for index in reversed(dropped))
    elif repr(old) != repr(new):  # `1 == True`
        yield key, new


@dataclass
class _Node:
    start: int
    end: int  # of its last character, before any comment
    head: int  # where its entry starts: at its key, or at the dash of a list in block style
    after_head: int  # past the colon or the dash
    style: str = ""  # a scalar's quote
    is_list: bool = False
    is_flow: bool = False
    entries: dict[str, "_Node"] = field(default_factory=dict)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def choose_scalar_style(self) -> str:
        """Other styles would spread a value over lines."""
        return '"' if _LINE_BREAK.search(self.event.value) else super().choose_scalar_style()  # type: ignore


def _dump(value: Any, **options: Any) -> str:
    text: str = yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=2**30, **options)
    return text.rstrip("\n")


def _inline(value: Any, quote: str = "") -> str:
    style = quote if quote in ("'", '"') and isinstance(value, str) else None
    return _dump([value], default_flow_style=True, default_style=style)[1:-1]


class Document:
    def __init__(self, text: str, path: Path) -> None:
        self.text, self._path = text, path
        self.data = files.parse_yaml(text, path)
        self._newline = "\r\n" if "\r\n" in text else "\n"

    def put(self, key: Key, value: Any) -> "Document":
        """The document whose data is `keys.put(self.data, key, value)`."""
        changes = list(_differences(self.data, keys.put(self.data, key, value)))
        document = self
        for change in changes if len(changes) <= MOST_SPLICES else [(key, value)]:
            document = Document(document._changed(*change), self._path)
        return document

    @cached_property
    def _root(self) -> _Node:
        events = iter(yaml.parse(self.text, yaml.CSafeLoader))
        first = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
        return self._read(first, events, 0, 0) if first else _Node(0, 0, 0, 0)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in _LINE_BREAK.finditer(self.text)), len(self.text)]

    def _changed(self, key: Key, value: Any) -> str:
        parent, node, depth = self._root, self._root, 0
        while depth < len(key) and key[depth] in node.entries:
            parent, node, depth = node, node.entries[key[depth]], depth + 1
        if depth == len(key):
            return self._removed(parent, node) if value is None else self._replaced(parent, node, value)
        # Below here the text has nothing, though an alias or a `<<` may lend values, which are then spelt out.
        whole = keys.put(keys.get(self.data, key[:depth]), key[depth:], value)
        if node.entries or node.is_flow or not depth:
            return self._added(node, key[depth], keys.get(whole, key[depth : depth + 1]))
        return self._replaced(parent, node, whole)

    def _replaced(self, parent: _Node, node: _Node, value: Any) -> str:
        start = anchor.end() if (anchor := _ANCHOR.match(self.text, node.after_head, node.end)) else node.after_head
        if isinstance(value, dict | list) and value and not (parent.is_flow or node.is_flow):
            rest = self.text[node.end : self._line_end(node.end)] if not node.entries else ""
            block = self._block(value, self._column(node.head) + self._step)
            return self._with(start, self._line_end(node.end), rest + block)
        written = _inline(value, node.style)
        if not parent.is_flow and isinstance(value, str) and not node.style:
            written = _dump([value]).removeprefix("- ")  # outside brackets, commas need no quotes
        if anchor or node.start == node.end or (node.entries and not node.is_flow):
            return self._with(start, max(start, node.end), f" {written}")
        return self._with(node.start, node.end, written)

    def _added(self, node: _Node, name: str, value: Any) -> str:
        entry: Any = [value] if node.is_list else {name: value}
        last = next(reversed(node.entries.values()), None)
        if node.is_flow:
            at = last.end if last else node.end - 1
            return self._with(at, at, f"{', ' if last else ''}{_inline(entry)[1:-1]}")
        block = self._block(entry, self._column(last.head) if last else 0)
        if last is None:  # a file with only comments
            return self.text + block.removeprefix(self._newline * (self.text[-1:] in "\n")) + self._newline
        return self._with(self._line_end(last.end), self._line_end(last.end), block)

    def _removed(self, parent: _Node, node: _Node) -> str:
        siblings = list(parent.entries.values())
        at = next(index for index, each in enumerate(siblings) if each is node)
        line_start = node.head - self._column(node.head)
        if not parent.is_flow and not self.text[line_start : node.head].strip():
            line_break = _LINE_BREAK.search(self.text, node.end)
            return self._with(line_start, line_break.end() if line_break else len(self.text), "")
        if at + 1 < len(siblings):
            return self._with(node.head, siblings[at + 1].head, "")
        return self._with(siblings[at - 1].end if at else node.head, node.end, "")

    def _block(self, value: Any, column: int) -> str:
        return "".join(f"{self._newline}{' ' * column}{line}" for line in _dump(value, indent=self._step).split("\n"))

    @property
    def _step(self) -> int:
        """How far the file indents."""
        sections = (each for each in self._root.entries.values() if each.entries and not (each.is_flow or each.is_list))
        first = next((next(iter(each.entries.values())) for each in sections), None)
        return max(2, self._column(first.head)) if first else 2

    def _with(self, start: int, end: int, text: str) -> str:
        return self.text[:start] + text + self.text[end:]

    def _column(self, at: int) -> int:
        return at - self._line_starts[bisect_right(self._line_starts, at) - 1]

    def _line_end(self, at: int) -> int:
        return found.start() if (found := _LINE_BREAK.search(self.text, at)) else len(self.text)

    def _offset(self, mark: Any) -> int:
        return min(len(self.text), self._line_starts[mark.line] + int(mark.column))

    def _read(self, event: Any, events: Iterator[Any], head: int, after_head: int) -> _Node:
        start, end = self._offset(event.start_mark), self._offset(event.end_mark)
        if not isinstance(event, yaml.CollectionStartEvent):
            end = start + len(self.text[start:end].rstrip())  # a `|` block takes in the line breaks after it
            return _Node(start, end, head, after_head, getattr(event, "style", "") or "")
        is_list, is_flow = isinstance(event, yaml.SequenceStartEvent), bool(event.flow_style)
        node = _Node(start, start, head, after_head, "", is_list, is_flow)
        while not isinstance(event := next(events), yaml.CollectionEndEvent):
            at = self._offset(event.start_mark)
            if not is_list:
                if not (colon := _COLON.match(self.text, self._offset(event.end_mark))):  # as in `? key` or `{key}`
                    raise Refusal(
                        "{key} cannot be changed safely here. Use `talaria config edit`.", key=self._path.name
                    )
                name, entry = getattr(event, "value", ""), self._read(next(events), events, at, colon.end())
            elif is_flow:
                name, entry = str(len(node.entries)), self._read(event, events, at, at)
            else:
                dash = _DASH.match(self.text, node.end if node.entries else start)
                assert dash
                name, entry = str(len(node.entries)), self._read(event, events, dash.end() - 1, dash.end())
            node.entries[name], node.end = entry, entry.end
        if is_flow:
            node.end = self._offset(event.end_mark)
        return node
