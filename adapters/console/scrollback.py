"""Decides what is printed permanently. A printed line cannot be edited, so only text that is final is printed."""

from collections.abc import Callable
from dataclasses import replace

from adapters.console.adapter import is_model_text
from core.base.bounded import BoundedDict
from core.platforms.adapter import OutgoingMessage
from core.platforms.styled import Slicer, StyledText, StyledTextBuilder

MAX_REMEMBERED_MESSAGES = 200  # for this many recent messages, an edit prints only its new lines


class Scrollback:
    """Turns messages and their edits into append-only output."""

    def __init__(self, write: Callable[[OutgoingMessage, bool], None]) -> None:
        """`write` prints a message. Its second argument says whether the message continues an earlier one."""
        self._write = write
        self.unfinished: dict[str, StyledText] = {}  # by slot: the part of each preview that is not printed yet
        self._printed = BoundedDict[str, str](MAX_REMEMBERED_MESSAGES)

    def show(self, message: OutgoingMessage) -> None:
        rest, printed = self.unfinished.pop(message.slot, None), self._printed.get(message.slot, "")
        if not message.body.text:
            if rest and printed:  # print the rest of an answer that was stopped
                self._write(replace(message, body=rest), True)
        elif is_model_text(message):
            self._show_model_text(message, printed if message.body.text.startswith(printed) else "")
        elif message.unfinished:
            self.unfinished[message.slot] = message.body
        elif new_lines := _lines_not_in(message.body, printed):
            self._write(replace(message, body=new_lines), bool(printed))
            self._remember(message.slot, message.body.text)

    def _show_model_text(self, message: OutgoingMessage, printed: str) -> None:
        """Print the paragraphs that have been completed since `printed`, and keep the rest as a preview."""
        body, start = message.body, len(printed)
        end = max(start, _last_break(body)) if message.unfinished else len(body.text)
        if end > start:
            self._write(replace(message, body=_part(body, start, end)), bool(start))
        self._remember(message.slot, body.text[:end])
        if message.unfinished:
            self.unfinished[message.slot] = _part(body, end, len(body.text))

    def _remember(self, slot: str, text: str) -> None:
        if slot:
            self._printed[slot] = text


def _part(body: StyledText, start: int, end: int) -> StyledText:
    """Slice the text, without the newline that ended the part printed before it."""
    return body.slice(start + 1 if body.text.startswith("\n", start) else start, end)


def _last_break(body: StyledText) -> int:
    """Return the end of the last complete paragraph, block or list item at which no style is open."""
    end = max(body.text.rfind("\n\n"), body.text.rfind("\n• "), 0)
    for mark in body.marks:
        if mark.start <= end < mark.end:
            return len(body.text[: mark.start].rstrip())
    return end


def _lines_not_in(body: StyledText, earlier: str) -> StyledText | None:
    """Return the lines of `body` that an edit added to `earlier`, or None if it added none."""
    if not earlier:
        return body
    known, new_lines, slicer, position = set(earlier.split("\n")), StyledTextBuilder(), Slicer(body), 0
    for line in body.text.split("\n"):
        if line and line not in known:
            new_lines.add("\n" if new_lines.length else "")
            new_lines.extend(slicer.slice(position, position + len(line)))
        position += len(line) + 1
    return new_lines.build() if new_lines.length else None
