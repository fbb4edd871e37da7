"""Parts a model's answer from the thoughts that some models write into it between tags."""

import re
from collections.abc import Iterator

from core.models.model import Restart, Thought, Words

_NAMES = ("think", "thinking", "thought")
_OPENERS = {f"<{name}>": f"</{name}>" for name in _NAMES}
_BARE_CLOSER = "</think>"  # some chat templates write the opening tag into the prompt
_FENCE = "```"
_MARKS = (*_OPENERS, _BARE_CLOSER, _FENCE)
_LONGEST_HELD = 100  # a model can get stuck writing spaces
_TAG_OR_ITS_START = re.compile(r"</?think>|<[/a-z]{0,6}\Z", re.IGNORECASE)
# Chinese and Japanese set no space before a tag that they speak of, so their letters do not count. Nor does "e.g. ".
_THOUGHT_END = re.compile(r"""(?:[A-Za-z0-9.!?…。！？)\]}]["'”’*`$]{0,2}|\w\w[.!?] )\Z""")
_PIECES = re.compile(r"[^\n]*\n|[^\n]+")


class ThinkFilter:
    """A tag counts at the start of a line outside a code block, so an answer can still speak of one.

    Further along a line, only a bare closer counts: if it is the first tag, follows the end of a sentence or clings to
    a word, and is not in a code span.
    """

    def __init__(self) -> None:
        self._held = ""  # it may yet turn out to be a mark
        self._closer = ""  # set while inside a thought
        self._at_line_start = True
        self._fenced = False
        self._spoken = False
        self._has_thought = False
        self._line: list[str] = []  # what has been said on this line
        self._has_named_a_tag = False

    def feed(self, text: str) -> Iterator[Words | Thought | Restart]:
        """A `Restart` says that the words so far were thoughts."""
        if self._spoken and not (self._at_line_start or self._closer or self._held or "\n" in text or "<" in text):
            self._line.append(text)
            yield Words(text)
            return
        for piece in _PIECES.findall(text):
            rest, self._held = self._held + piece, ""
            while rest:
                rest, delta = self._think(rest) if self._closer else self._speak(rest)
                if delta:
                    yield delta

    def close(self) -> Iterator[Words | Thought]:
        if self._held:
            yield Thought(self._held) if self._closer else Words(self._held)

    def _think(self, text: str) -> tuple[str, Thought | None]:
        if found := re.search(self._closer, text, re.IGNORECASE):
            thought, rest, self._closer = text[: found.start()], text[found.end() :], ""
        else:
            start = text.rfind("<")
            cut = start if start >= 0 and self._closer.startswith(text[start:].lower()) else len(text)
            thought, rest, self._held = text[:cut], "", text[cut:]
        return rest, Thought(thought) if thought else None

    def _speak(self, line: str) -> tuple[str, Words | Restart | None]:
        if self._at_line_start and (bare := line.lstrip(" \t"))[:1] in ("", "<", "`"):
            start = bare[:16].lower()
            mark = next((mark for mark in _MARKS if start.startswith(mark)), "")
            if not mark and len(line) < _LONGEST_HELD and any(mark.startswith(start) for mark in _MARKS):
                self._held = line
                return "", None
            if mark == _FENCE:
                self._fenced = not self._fenced
            elif mark in _OPENERS and not self._fenced:
                self._closer, self._has_thought = _OPENERS[mark], True
                return bare[len(mark) :], None
            elif mark and not self._fenced and not self._has_thought:
                return bare[len(mark) :], self._restart()
        rest, may_be_thinking = "", not (self._fenced or self._has_thought or self._has_named_a_tag)
        if may_be_thinking and (tag := _TAG_OR_ITS_START.search(line)):
            if tag.start():
                line, rest = line[: tag.start()], line[tag.start() :]
            elif not tag[0].endswith(">"):
                self._held = line
                return "", None
            elif tag[0].lower() == _BARE_CLOSER and _ends_a_thought("".join(self._line)):
                return line[tag.end() :], self._restart()
            else:
                self._has_named_a_tag = True
        self._line.append(line)
        self._at_line_start = line.endswith("\n")
        if self._at_line_start:
            self._line.clear()
        if not self._spoken and line.isspace():
            return rest, None
        self._spoken = True
        return rest, Words(line)

    def _restart(self) -> Restart:
        self._spoken, self._has_thought, self._at_line_start = False, True, True
        return Restart()


def _ends_a_thought(line: str) -> bool:
    return line.count("`") % 2 == 0 and bool(_THOUGHT_END.search(line[-4:]))
