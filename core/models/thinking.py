"""Separates a model's answer from the reasoning that some models write into it between `<think>` tags."""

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
# Text after which a closing tag ends reasoning. Chinese and Japanese letters do not count, because those languages put
# no space before a tag that they merely mention. Nor does "e.g. ".
_THOUGHT_END = re.compile(r"""(?:[A-Za-z0-9.!?…。！？)\]}]["'”’*`$]{0,2}|\w\w[.!?] )\Z""")
# One line, or a run of whole lines that can hold no tag or fence.
_LINES = re.compile(r"(?<=\n)\w(?>[^\n<`]*+\n)++|[^\n]*\n|[^\n]+")


class ThinkFilter:
    """Splits streamed text into answer text and reasoning.

    A tag counts only at the start of a line outside a code block, so an answer can still mention one. The exception is
    a closing tag with no opening tag. It also counts within a line if it is the first tag, is outside a code span, and
    follows the end of a sentence or directly follows a word.
    """

    def __init__(self) -> None:
        self._pending = ""  # held back because it may be the start of a tag or code fence
        self._closing_tag = ""  # set while inside reasoning
        self._at_line_start = True
        self._in_code_block = False
        self._has_text = False
        self._has_thought = False
        self._line: list[str] = []  # the text emitted so far on this line
        self._has_mentioned_tag = False

    def feed(self, text: str) -> Iterator[TextDelta | ReasoningDelta | Restart]:
        """Yield the deltas for the next piece of text. A `Restart` means that the text so far was reasoning."""
        needs_parsing = self._at_line_start or self._closing_tag or self._pending or "\n" in text or "<" in text
        if self._has_text and not needs_parsing:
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
        """Yield whatever is still held back at the end of the stream."""
        if self._pending:
            yield ReasoningDelta(self._pending) if self._closing_tag else TextDelta(self._pending)

    def _read_reasoning(self, text: str) -> tuple[str, ReasoningDelta | None]:
        """Consume reasoning up to the closing tag. Returns the unread text and the delta to emit."""
        if found := re.search(self._closing_tag, text, re.IGNORECASE):
            thought, rest, self._closing_tag = text[: found.start()], text[found.end() :], ""
        else:
            start = text.rfind("<")
            cut = start if start >= 0 and self._closing_tag.startswith(text[start:].lower()) else len(text)
            thought, rest, self._pending = text[:cut], "", text[cut:]
        return rest, ReasoningDelta(thought) if thought else None

    def _read_text(self, line: str) -> tuple[str, TextDelta | Restart | None]:
        """Consume answer text up to the next possible tag. Returns the unread text and the delta to emit."""
        if self._at_line_start and (stripped := line.lstrip(" \t"))[:1] in ("", "<", "`"):
            start = stripped[:16].lower()
            marker = next((marker for marker in _MARKERS if start.startswith(marker)), "")
            if not marker and len(line) < _MAX_PENDING_LENGTH and any(marker.startswith(start) for marker in _MARKERS):
                self._pending = line
                return "", None
            if marker == _FENCE:
                self._in_code_block = not self._in_code_block
            elif marker in _CLOSING_TAG_FOR and not self._in_code_block:
                self._closing_tag, self._has_thought = _CLOSING_TAG_FOR[marker], True
                return stripped[len(marker) :], None
            elif marker and not self._in_code_block and not self._has_thought:
                return stripped[len(marker) :], self._restart()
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
