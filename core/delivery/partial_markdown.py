"""Completes Markdown that is still being written, so that its markers never show."""

import re

_FENCE = re.compile(r"^[ >\t]*(`{3,}|~{3,})(.*)$", re.MULTILINE)
_OPEN_LINK = re.compile(r"!?\[([^][\n]*)(?:\](?:\([^)\s]*)?)?\Z")
_MARKER = re.compile(r"\\.|(?P<ticks>`++)(?:.*?(?<!`)(?P=ticks)(?!`)|(?P<unclosed>.*))|(?P<run>\*+|_+|~~)", re.DOTALL)
_MAX_TAIL_LENGTH = 2000  # a marker that has been open for longer is probably meant as it stands


def complete_markdown(source: str) -> str:
    if _in_fence(source):
        return re.sub(r"\n *[`~]{1,2}\Z", "", source)
    start = max(
        source.rfind("\n\n") + 1, len(source) - _MAX_TAIL_LENGTH, *(f.end() for f in _FENCE.finditer(source)), 0
    )
    head, tail = source[:start], source[start:]
    if tail.lstrip().startswith("|"):  # a table, by whole rows, and not before the line under its header
        return head + (tail.rpartition("\n")[0] if tail.lstrip().count("\n") >= 2 else "")
    if "`" not in tail.rpartition("[")[2] and not _closing_markers(tail).startswith("`"):
        tail = _OPEN_LINK.sub(r"\1", tail)
    tail = tail.rstrip("*_~ \n")
    tail = re.sub(r"(?<!\S)`+\Z|\n *[-=]{1,2}\Z", "", tail).rstrip("*_~ \n")
    closers = _closing_markers(tail)
    return head + (tail.rstrip("`") if closers.startswith("`") else tail) + closers


def _in_fence(source: str) -> bool:
    opened = ""
    for marker, rest in _FENCE.findall(source):
        if not opened:
            opened = "" if marker[0] == "`" and "`" in rest else marker
        elif marker.startswith(opened) and not rest.strip():
            opened = ""
    return bool(opened)


def _closing_markers(text: str) -> str:
    opened: list[str] = []
    for found in _MARKER.finditer(text):
        before, after, run = text[found.start() - 1 : found.start()], text[found.end() : found.end() + 1], found["run"]
        if found["unclosed"] is not None:
            opened.append(found["ticks"])
        elif run and opened and before.strip() and run[0] == opened[-1][0] and not (run[0] == "_" and after.isalnum()):
            owed = len(run)
            while owed > 0 and opened and opened[-1][0] == run[0]:
                owed -= len(last := opened.pop())
                opened += [last[:-owed]] if owed < 0 else []
        elif run and after.strip() and not (before.isalnum() and (before.isascii() or run[0] == "_")):
            opened.append(run)
    return "".join(reversed(opened))
