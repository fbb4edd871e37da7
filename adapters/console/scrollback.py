"""Decides what is printed for good. A printed line cannot be edited, so only what will not change is printed."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

from adapters.console.adapter import is_model_text
from core.platforms.adapter import OutgoingMessage
from core.platforms.styled import StyledText, StyledTextBuilder

MAX_REMEMBERED_MESSAGES = 200  # messages whose edits are shown as differences


class Scrollback:
    def __init__(self, write: Callable[[OutgoingMessage, bool], None]) -> None:
        """`write` prints a page, and is told whether it goes on from an earlier one."""
        self._write = write
        self.unfinished: dict[str, StyledText] = {}  # by slot: the part of each preview that is not printed yet
        self._printed: OrderedDict[str, str] = OrderedDict()

    def show(self, message: OutgoingMessage) -> None:
        rest, printed = self.unfinished.pop(message.slot, None), self._printed.get(message.slot, "")
        if not message.body.text:
            if rest and printed:  # an answer that was stopped keeps its last words
                self._write(replace(message, body=rest), True)
        elif is_model_text(message):
            self._show_model_text(message, printed if message.body.text.startswith(printed) else "")
        elif message.unfinished:
            self.unfinished[message.slot] = message.body
        elif news := _lines_not_in(message.body, printed):
            self._write(replace(message, body=news), bool(printed))
            self._remember(message.slot, message.body.text)

    def _show_model_text(self, message: OutgoingMessage, printed: str) -> None:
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
            self._printed.move_to_end(slot)
        if len(self._printed) > MAX_REMEMBERED_MESSAGES:
            self._printed.popitem(last=False)


def _part(body: StyledText, start: int, end: int) -> StyledText:
    """Without the newline that ended what was printed before."""
    return body.slice(start + (body.text[start : start + 1] == "\n"), end)


def _last_break(body: StyledText) -> int:
    """The end of the last whole paragraph, block or list item, where no style is open."""
    end = max(body.text.rfind("\n\n"), body.text.rfind("\n• "), 0)
    return next((len(body.text[: mark.start].rstrip()) for mark in body.marks if mark.start <= end < mark.end), end)


def _lines_not_in(body: StyledText, earlier: str) -> StyledText | None:
    if not earlier:
        return body
    known, news, at = set(earlier.split("\n")), StyledTextBuilder(), 0
    for line in body.text.split("\n"):
        if line and line not in known:
            news.add("\n" if news.length else "")
            news.extend(body.slice(at, at + len(line)))
        at += len(line) + 1
    return news.build() if news.length else None
