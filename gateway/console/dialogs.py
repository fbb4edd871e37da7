"""Buttons, as a numbered list to pick from."""

import re
from dataclasses import dataclass, replace

from prompt_toolkit.formatted_text import StyleAndTextTuples

from adapters.console.adapter import question_subject
from adapters.console.rendering import escape_controls
from core.base.text import truncate_line
from core.platforms.adapter import OutgoingMessage, RenderedButton
from core.runs.questions import SLOT_PREFIX

_NUMBERED = re.compile(r"(\d+)\. (.*)", re.DOTALL)


@dataclass
class Dialog:
    message: OutgoingMessage
    choices: dict[str, RenderedButton]  # by number
    selected: str = ""  # none at first, so that an Enter typed ahead approves nothing

    @property
    def is_question(self) -> bool:
        """A run waits for it, so it cannot be waved away."""
        return self.message.slot.startswith(SLOT_PREFIX)

    def move(self, steps: int) -> None:
        numbers = list(self.choices)
        at = numbers.index(self.selected) + steps if self.selected else min(steps, 0)
        self.selected = numbers[at % len(numbers)]

    def choice_for(self, typed: str) -> str:
        """The number of the choice that Enter would make, if any."""
        if not (typed := typed.strip().casefold()):
            return self.selected
        return next((number for number, key in self.choices.items() if typed in (number, key.label.casefold())), "")

    def render(self, typed: str, width: int, height: int, *, titled: bool) -> StyleAndTextTuples:
        meant, numbers = self.choice_for(typed), list(self.choices)
        first = max(0, numbers.index(meant) + 1 - height) if meant else 0
        rows: StyleAndTextTuples = []
        if titled:
            rows.append(("bold", f"{truncate_line(escape_controls(question_subject(self.message)), width - 1)}\n"))
        for number in numbers[first : first + height]:
            pointer, style = ("❯", "class:accent bold") if number == meant else (" ", "")
            rows.append(
                (style, f"{pointer} {number}. {' '.join(escape_controls(self.choices[number].label).split())}\n")
            )
        if numbers[first + height :]:
            rows.append(("class:faint", "  …\n"))
        return [*rows[:-1], (rows[-1][0], rows[-1][1].rstrip("\n"))]


class Dialogs:
    def __init__(self) -> None:
        self._questions: dict[str, Dialog] = {}
        self._picker: Dialog | None = None

    @property
    def current(self) -> Dialog | None:
        """Questions come oldest first, so that a new one never slips under a choice that is being made."""
        return self._picker or next(iter(self._questions.values()), None)

    def show(self, message: OutgoingMessage) -> None:
        keys = [key for row in message.buttons for key in row if not message.unfinished]
        if not keys:
            self.close(message.slot)
        elif (dialog := Dialog(message, _number_buttons(keys))).is_question:
            self._questions.setdefault(message.slot, dialog)
        else:
            self._picker = dialog

    def move(self, steps: int) -> None:
        if self.current:
            self.current.move(steps)

    def close(self, slot: str) -> None:
        self._questions.pop(slot, None)
        if self._picker and self._picker.message.slot == slot:
            self._picker = None

    def dismiss(self) -> None:
        self._picker = None


def without_choices(message: OutgoingMessage) -> OutgoingMessage:
    """A question may list its choices, for platforms whose buttons are small. The dialog shows them."""
    listed = "".join(f"\n{key.label}" for row in message.buttons for key in row)
    if not listed or (at := message.body.text.find(f"{listed}\n")) < 0:
        return message
    return replace(
        message, body=message.body.slice(0, at) + message.body.slice(at + len(listed), len(message.body.text))
    )


def _number_buttons(keys: list[RenderedButton]) -> dict[str, RenderedButton]:
    """Labels that have numbers already keep them, since the text above uses those."""
    found = [(own, key) for key in keys if (own := _NUMBERED.fullmatch(key.label))]
    if len(found) == len(keys):
        return {own[1]: RenderedButton(own[2], key.action, key.tone) for own, key in found}
    return {str(number): key for number, key in enumerate(keys, 1)}
