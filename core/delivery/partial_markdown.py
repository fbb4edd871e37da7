"""Completes Markdown that is still being written, so that a preview never shows raw markers."""

import re

_FENCE = re.compile(r"^[ >\t]*(`{3,}|~{3,})(.*)$", re.MULTILINE)
_OPEN_LINK = re.compile(r"!?\[([^][\n]*)(?:\](?:\([^)\s]*)?)?\Z")
_MARKER = re.compile(r"\\.|(?P<ticks>`++)(?:.*?(?<!`)(?P=ticks)(?!`)|(?P<unclosed>.*))|(?P<run>\*+|_+|~~)", re.DOTALL)
_MAX_FENCE_LENGTH = 100
_MAX_TAIL_LENGTH = 2000  # a marker that has been open for longer is probably a literal character


def complete_markdown(source: str) -> str:
    """Close the open markers at the end of `source`, and remove what cannot be rendered yet."""
    if open_fence(source):
        return re.sub(r"\n *[`~]{1,2}\Z", "", source)  # hide a half-written closing fence
    # Only the last paragraph can hold an open marker.
    fence_ends = [fence.end() for fence in _FENCE.finditer(source)]
    start = max(0, source.rfind("\n\n") + 1, len(source) - _MAX_TAIL_LENGTH, *fence_ends)
    head, tail = source[:start], source[start:]
    if tail.lstrip().startswith("|"):  # show a table by whole rows, once the line under its header is complete
        return head + (tail.rpartition("\n")[0] if tail.lstrip().count("\n") >= 2 else "")
    if "`" not in tail.rpartition("[")[2] and not _closing_markers(tail).startswith("`"):
        tail = _OPEN_LINK.sub(r"\1", tail)  # outside code, show only the label of an unfinished link
    # Drop markers that have no text after them yet, and what may be the start of a heading's underline.
    tail = tail.rstrip("*_~ \n")
    tail = re.sub(r"(?<!\S)`+\Z|\n *[-=]{1,2}\Z", "", tail).rstrip("*_~ \n")
    closers = _closing_markers(tail)
    if closers.startswith("`"):
        tail = tail.rstrip("`")
    return head + tail + closers


def open_fence(source: str) -> str:
    """Return the line that opened the code block in which the text ends, or an empty string if it ends in none."""
    opened = line = ""
    for fence in _FENCE.finditer(source):
        marker, rest = fence.groups()
        if not opened and not (marker[0] == "`" and "`" in rest):
            opened, line = marker, fence[0][:_MAX_FENCE_LENGTH] + "\n"
        elif marker.startswith(opened) and not rest.strip():
            opened = line = ""
    return line


def _closing_markers(text: str) -> str:
    """Return the markers that would close all open emphasis and inline code, innermost first."""
    opened: list[str] = []
    for found in _MARKER.finditer(text):
        before = text[found.start() - 1 : found.start()]
        after = text[found.end() : found.end() + 1]
        run = found["run"]
        if found["unclosed"] is not None:
            opened.append(found["ticks"])
        elif run and opened and run[0] == opened[-1][0] and _can_close(run, before, after):
            _close(opened, run)
        elif run and _can_open(run, before, after):
            opened.append(run)
    return "".join(reversed(opened))


def _can_open(run: str, before: str, after: str) -> bool:
    is_inside_word = before.isalnum() and (before.isascii() or run[0] == "_")
    return bool(after.strip()) and not is_inside_word


def _can_close(run: str, before: str, after: str) -> bool:
    is_inside_word = run[0] == "_" and after.isalnum()
    return bool(before.strip()) and not is_inside_word


def _close(opened: list[str], run: str) -> None:
    """Remove from `opened` the markers that `run` closes. `***` can close two, and `*` can close half of `**`."""
    remaining = len(run)
    while remaining > 0 and opened and opened[-1][0] == run[0]:
        marker = opened.pop()
        if len(marker) > remaining:
            opened.append(marker[remaining:])
        remaining -= len(marker)
