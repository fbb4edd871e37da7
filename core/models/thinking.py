"""Parts a model's answer from the thoughts that some models write into it between tags."""

import re
from collections.abc import Iterator

from core.models.model import ReasoningDelta, Restart, TextDelta

_TAG_NAMES = ("think", "thinking", "thought")
_CLOSING_TAG_FOR = {f"<{name}>": f"</{name}>" for name in _TAG_NAMES}
_UNPAIRED_CLOSING_TAG = "</think>"  # some chat templates write the opening tag into the prompt
_FENCE = "```"
_MARKERS = (*_CLOSING_TAG_FOR, _UNPAIRED_CLOSING_TAG, _FENCE)
_MAX_PENDING_LENGTH = 100  # a model can get stuck writing spaces
_TAG_OR_ITS_START = re.compile(r"</?think>|<[/a-z]{0,6}\Z", re.IGNORECASE)
# Chinese and Japanese set no space before a tag that they speak of, so their letters do not count. Nor does "e.g. ".
_THOUGHT_END = re.compile(r"""(?:[A-Za-z0-9.!?…。！？)\]}]["'”’*`$]{0,2}|\w\w[.!?] )\Z""")
_LINES = re.compile(r"[^\n]*\n|[^\n]+")


class ThinkFilter:
    """A tag counts at the start of a line outside a code block, so an answer can still speak of one.

    Further along a line, only a bare closer counts: if it is the first tag, follows the end of a sentence or clings to
    a word, and is not in a code span.
    """

    def __init__(self) -> None:
        self._pending = ""  # it may yet turn out to be a mark
        self._closing_tag = ""  # set while inside a thought
        self._at_line_start = True
        self._in_code_block = False
        self._has_text = False
        self._has_thought = False
        self._line: list[str] = []  # what has been said on this line
        self._has_mentioned_tag = False

    def feed(self, text: str) -> Iterator[TextDelta | ReasoningDelta | Restart]:
        """A `Restart` says that the words so far were thoughts."""
        if self._has_text and not (
            self._at_line_start or self._closing_tag or self._pending or "\n" in text or "<" in text
        ):
            self._line.append(text)
            yield TextDelta(text)
            return
        for piece in _LINES.findall(text):
            rest, self._pending = self._pending + piece, ""
            while rest:
                rest, delta = self._read_reasoning(rest) if self._closing_tag else self._read_text(rest)
                if delta:
                    yield delta

    def close(self) -> Iterator[TextDelta | ReasoningDelta]:
        if self._pending:
            yield ReasoningDelta(self._pending) if self._closing_tag else TextDelta(self._pending)

    def _read_reasoning(self, text: str) -> tuple[str, ReasoningDelta | None]:
        if found := re.search(self._closing_tag, text, re.IGNORECASE):
            thought, rest, self._closing_tag = text[: found.start()], text[found.end() :], ""
        else:
            start = text.rfind("<")
            cut = start if start >= 0 and self._closing_tag.startswith(text[start:].lower()) else len(text)
            thought, rest, self._pending = text[:cut], "", text[cut:]
        return rest, ReasoningDelta(thought) if thought else None

    def _read_text(self, line: str) -> tuple[str, TextDelta | Restart | None]:
        if self._at_line_start and (bare := line.lstrip(" \t"))[:1] in ("", "<", "`"):
            start = bare[:16].lower()
            mark = next((mark for mark in _MARKERS if start.startswith(mark)), "")
            if not mark and len(line) < _MAX_PENDING_LENGTH and any(mark.startswith(start) for mark in _MARKERS):
                self._pending = line
                return "", None
            if mark == _FENCE:
                self._in_code_block = not self._in_code_block
            elif mark in _CLOSING_TAG_FOR and not self._in_code_block:
                self._closing_tag, self._has_thought = _CLOSING_TAG_FOR[mark], True
                return bare[len(mark) :], None
            elif mark and not self._in_code_block and not self._has_thought:
                return bare[len(mark) :], self._restart()
        rest, may_be_thinking = "", not (self._in_code_block or self._has_thought or self._has_mentioned_tag)
        if may_be_thinking and (tag := _TAG_OR_ITS_START.search(line)):
            if tag.start():
                line, rest = line[: tag.start()], line[tag.start() :]
            elif not tag[0].endswith(">"):
                self._pending = line
                return "", None
            elif tag[0].lower() == _UNPAIRED_CLOSING_TAG and _ends_a_thought("".join(self._line)):
                return line[tag.end() :], self._restart()
            else:
                self._has_mentioned_tag = True
        self._line.append(line)
        self._at_line_start = line.endswith("\n")
        if self._at_line_start:
            self._line.clear()
        if not self._has_text and line.isspace():
            return rest, None
        self._has_text = True
        return rest, TextDelta(line)

    def _restart(self) -> Restart:
        self._has_text, self._has_thought, self._at_line_start = False, True, True
        return Restart()


def _ends_a_thought(line: str) -> bool:
    return line.count("`") % 2 == 0 and bool(_THOUGHT_END.search(line[-4:]))
