"""Decides what is printed for good. A printed line cannot be edited, so only what will not change is printed."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace

from adapters.console.adapter import is_models_words
from core.chat.adapter import Page
from core.delivery.styled import Builder, Styled

REMEMBERED = 200  # messages whose edits are shown as differences


class Scrollback:
    def __init__(self, write: Callable[[Page, bool], None]) -> None:
        """`write` prints a page, and is told whether it goes on from an earlier one."""
        self._write = write
        self.unfinished: dict[str, Styled] = {}  # by slot: the part of each preview that is not printed yet
        self._printed: OrderedDict[str, str] = OrderedDict()

    def show(self, page: Page) -> None:
        rest, printed = self.unfinished.pop(page.slot, None), self._printed.get(page.slot, "")
        if not page.body.text:
            if rest and printed:  # an answer that was stopped keeps its last words
                self._write(replace(page, body=rest), True)
        elif is_models_words(page):
            self._grow(page, printed if page.body.text.startswith(printed) else "")
        elif page.unfinished:
            self.unfinished[page.slot] = page.body
        elif news := _lines_not_in(page.body, printed):
            self._write(replace(page, body=news), bool(printed))
            self._remember(page.slot, page.body.text)

    def _grow(self, page: Page, printed: str) -> None:
        body, start = page.body, len(printed)
        end = max(start, _last_break(body)) if page.unfinished else len(body.text)
        if end > start:
            self._write(replace(page, body=_part(body, start, end)), bool(start))
        self._remember(page.slot, body.text[:end])
        if page.unfinished:
            self.unfinished[page.slot] = _part(body, end, len(body.text))

    def _remember(self, slot: str, text: str) -> None:
        if slot:
            self._printed[slot] = text
            self._printed.move_to_end(slot)
        if len(self._printed) > REMEMBERED:
            self._printed.popitem(last=False)


def _part(body: Styled, start: int, end: int) -> Styled:
    """Without the newline that ended what was printed before."""
    return body.cut(start + (body.text[start : start + 1] == "\n"), end)


def _last_break(body: Styled) -> int:
    """The end of the last whole paragraph, block or list item, where no style is open."""
    end = max(body.text.rfind("\n\n"), body.text.rfind("\n• "), 0)
    return next((len(body.text[: mark.start].rstrip()) for mark in body.marks if mark.start <= end < mark.end), end)


def _lines_not_in(body: Styled, earlier: str) -> Styled | None:
    if not earlier:
        return body
    known, news, at = set(earlier.split("\n")), Builder(), 0
    for line in body.text.split("\n"):
        if line and line not in known:
            news.add("\n" if news.length else "")
            news.extend(body.cut(at, at + len(line)))
        at += len(line) + 1
    return news.build() if news.length else None
