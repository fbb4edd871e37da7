"""Applies an edit that ruamel.yaml made to the user's own lines.

ruamel attaches a comment line to the value above it, so it would delete the comment with that value and add new keys
below it. It therefore gets the text without those lines, and they are put back here.
"""

import re
from difflib import SequenceMatcher

import yaml

_LINE = re.compile("[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029])")  # as YAML counts lines
_END_COMMENT = re.compile(r"(?<! ) +(#[^\r\n]*)")
_NO_DATA = re.compile(r"(?:%.*|---|\.\.\.)?\s*(?:#.*)?\s*")  # blank, a comment, a directive or a document marker


class SourceLines:
    """A YAML text, split into its data lines (`content`) and the comment lines between them."""

    def __init__(self, text: str) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        if text and not text.endswith(("\r", "\n")):
            text += self._newline
        self._lines: list[str] = []  # those that hold data
        self._comments = [""]  # what stands above each of them, and then below the last
        inside_scalars = _continuation_lines(text)
        for number, line in enumerate(_LINE.findall(text)):
            if number not in inside_scalars and _NO_DATA.fullmatch(line):
                self._comments[-1] += line
            else:
                self._lines.append(line)
                self._comments.append("")
        self.content = re.sub("\r\n?", "\n", "".join(self._lines))

    def with_change(self, before: str, after: str) -> str:
        """Return the text with the change from `before` to `after`, which are `content` as ruamel writes it."""
        old, new = _LINE.findall(before), _LINE.findall(after)
        if _indents(old) != _indents(_LINE.findall(self.content)):
            old = _LINE.findall(self.content)  # ruamel changed the layout, so take its lines instead
        output = [self._comments[0]]
        for operation, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
            added = [line.replace("\n", self._newline) for line in new[new_start:new_end]]
            if operation == "equal":
                added = self._lines[start:end]
            for number in range(start, end):
                output.append(self._comments[number] if number else "")
                if number - start < len(added):
                    output.append(_keep_comment_gap(self._lines[number], added[number - start]))
            output += added[end - start :]
        if self._lines:
            output.append(self._comments[-1])
        return "".join(output)


def _keep_comment_gap(old: str, new: str) -> str:
    """Keep the spaces before an end-of-line comment. ruamel keeps the comment's column instead."""
    was, now = _END_COMMENT.search(old), _END_COMMENT.search(new)
    return new[: now.start()] + was[0] + new[now.end() :] if was and now and was[1] == now[1] else new


def _indents(lines: list[str]) -> list[int]:
    return [len(line) - len(line.lstrip(" ")) for line in lines]


def _continuation_lines(text: str) -> set[int]:
    """Return the numbers of the lines that continue a scalar. There, `#` and blank lines are data."""
    numbers: set[int] = set()
    for token in yaml.scan(text, yaml.CSafeLoader):
        if isinstance(token, yaml.ScalarToken) and token.start_mark and token.end_mark:
            end = token.end_mark.line + 1 if token.end_mark.column else token.end_mark.line
            numbers.update(range(token.start_mark.line + 1, end))
    return numbers
