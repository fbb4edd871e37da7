"""Parses Bash with tree-sitter, and handles the cases where that parser disagrees with the shell."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_BASH = Language(tree_sitter_bash.language())
# The shell treats these as ordinary characters, the parser treats some as spaces, and the guard uses some as markers.
_CONTROL = re.compile("[\x00\x03-\x08\x0b-\x1f\ud800-\udfff]")
_MAX_PARSES = 3


class UnparsableCommand(Exception):
    """The parse cannot be trusted, or analysing it would take too long."""


def node_text(node: Node) -> str:
    return (node.text or b"").decode()


def parse(text: str) -> tuple[bytes, Node]:
    """Return the source that was parsed, which the tree's offsets refer to, and the root node."""
    if _CONTROL.search(text):
        raise UnparsableCommand
    source = text.encode() + b"\n"
    for _ in range(_MAX_PARSES):
        root = Parser(_BASH).parse(source).root_node
        if root.has_error:
            break
        ends = sorted({*_lines_run_together(root, source)}) if "\n" in text else []
        if not ends:
            return source, root
        source = b";".join(source[start:end] for start, end in pairwise([0, *ends, len(source)]))
    raise UnparsableCommand


def _lines_run_together(node: Node, source: bytes) -> Iterator[int]:
    """Yield the offsets of line ends that the parser missed.

    After a long pipeline, it may read the following lines as more arguments.
    """
    if node.type in ("command", "declaration_command", "file_redirect", "redirected_statement"):
        yield from _line_ends(node.children, source)
    for child in node.named_children:
        if child.start_point.row != child.end_point.row:
            yield from _lines_run_together(child, source)


def _line_ends(nodes: Sequence[Node], source: bytes) -> Iterator[int]:
    for left, right in pairwise(node for node in nodes if node.type != "comment"):
        gap = source[left.end_byte : right.start_byte + 1]
        if b"\n" in (gap if b"#" in gap else gap.replace(b"\\\n", b"")):
            yield left.end_byte
