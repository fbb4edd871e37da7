"""Buttons, as a numbered list to pick from."""

import re
from dataclasses import dataclass, replace

from prompt_toolkit.formatted_text import StyleAndTextTuples

from adapters.console.adapter import subject_of
from adapters.console.drawing import visible
from core.chat.adapter import Key, Page
from core.runs.questions import SLOT_PREFIX
from core.text import excerpt

_NUMBERED = re.compile(r"(\d+)\. (.*)", re.DOTALL)


@dataclass
class Dialog:
    page: Page
    choices: dict[str, Key]  # by number
    selected: str = ""  # none at first, so that an Enter typed ahead approves nothing

    @property
    def is_question(self) -> bool:
        """A run waits for it, so it cannot be waved away."""
        return self.page.slot.startswith(SLOT_PREFIX)

    def move(self, steps: int) -> None:
        numbers = list(self.choices)
        at = numbers.index(self.selected) + steps if self.selected else min(steps, 0)
        self.selected = numbers[at % len(numbers)]

    def meant_by(self, typed: str) -> str:
        """The number of the choice that Enter would make, if any."""
        if not (typed := typed.strip().casefold()):
            return self.selected
        return next((number for number, key in self.choices.items() if typed in (number, key.label.casefold())), "")

    def drawn(self, typed: str, width: int, height: int, *, titled: bool) -> StyleAndTextTuples:
        meant, numbers = self.meant_by(typed), list(self.choices)
        first = max(0, numbers.index(meant) + 1 - height) if meant else 0
        rows: StyleAndTextTuples = []
        if titled:
            rows.append(("bold", f"{excerpt(visible(subject_of(self.page)), width - 1)}\n"))
        for number in numbers[first : first + height]:
            pointer, style = ("❯", "class:accent bold") if number == meant else (" ", "")
            rows.append((style, f"{pointer} {number}. {' '.join(visible(self.choices[number].label).split())}\n"))
        if numbers[first + height :]:
            rows.append(("class:faint", "  …\n"))
        return [*rows[:-1], (rows[-1][0], rows[-1][1].rstrip("\n"))]


class Dialogs:
    def __init__(self) -> None:
        self._questions: dict[str, Dialog] = {}
        self._picker: Dialog | None = None

    @property
    def front(self) -> Dialog | None:
        """Questions come oldest first, so that a new one never slips under a choice that is being made."""
        return self._picker or next(iter(self._questions.values()), None)

    def show(self, page: Page) -> None:
        keys = [key for row in page.keys for key in row if not page.unfinished]
        if not keys:
            self.close(page.slot)
        elif (dialog := Dialog(page, _numbered(keys))).is_question:
            self._questions.setdefault(page.slot, dialog)
        else:
            self._picker = dialog

    def move(self, steps: int) -> None:
        if self.front:
            self.front.move(steps)

    def close(self, slot: str) -> None:
        self._questions.pop(slot, None)
        if self._picker and self._picker.page.slot == slot:
            self._picker = None

    def dismiss(self) -> None:
        self._picker = None


def without_choices(page: Page) -> Page:
    """A question may list its choices, for platforms whose buttons are small. The dialog shows them."""
    listed = "".join(f"\n{key.label}" for row in page.keys for key in row)
    if not listed or (at := page.body.text.find(f"{listed}\n")) < 0:
        return page
    return replace(page, body=page.body.cut(0, at) + page.body.cut(at + len(listed), len(page.body.text)))


def _numbered(keys: list[Key]) -> dict[str, Key]:
    """Labels that have numbers already keep them, since the text above uses those."""
    found = [(own, key) for key in keys if (own := _NUMBERED.fullmatch(key.label))]
    if len(found) == len(keys):
        return {own[1]: Key(own[2], key.action, key.tone) for own, key in found}
    return {str(number): key for number, key in enumerate(keys, 1)}
