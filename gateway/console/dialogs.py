"""Shows a message's buttons as a numbered list to pick from."""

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
    """One message's buttons, and which of them is selected."""

    message: OutgoingMessage
    choices: dict[str, RenderedButton]  # by number
    selected: str = ""  # empty at first, so that an Enter typed ahead approves nothing

    @property
    def is_question(self) -> bool:
        """Whether a run waits for the answer. Such a dialog cannot be dismissed."""
        return self.message.slot.startswith(SLOT_PREFIX)

    def move(self, steps: int) -> None:
        numbers = list(self.choices)
        index = numbers.index(self.selected) + steps if self.selected else min(steps, 0)
        self.selected = numbers[index % len(numbers)]

    def choice_for(self, typed: str) -> str:
        """Return the number of the choice that Enter would make, or an empty string."""
        if not (typed := typed.strip().casefold()):
            return self.selected
        return next(
            (number for number, button in self.choices.items() if typed in (number, button.label.casefold())), ""
        )

    def render(self, typed: str, width: int, height: int, *, titled: bool) -> StyleAndTextTuples:
        """Return at most `height` choices, scrolled so that the selected one is visible."""
        chosen, numbers = self.choice_for(typed), list(self.choices)
        first = max(0, numbers.index(chosen) + 1 - height) if chosen else 0
        rows: StyleAndTextTuples = []
        if titled:
            rows.append(("bold", f"{truncate_line(escape_controls(question_subject(self.message)), width - 1)}\n"))
        for number in numbers[first : first + height]:
            pointer, style = ("❯", "class:accent bold") if number == chosen else (" ", "")
            label = " ".join(escape_controls(self.choices[number].label).split())
            rows.append((style, f"{pointer} {number}. {label}\n"))
        if numbers[first + height :]:
            rows.append(("class:faint", "  …\n"))
        return [*rows[:-1], (rows[-1][0], rows[-1][1].rstrip("\n"))]


class Dialogs:
    """The open dialogs: any number of questions, and at most one picker, such as that of `/model`."""

    def __init__(self) -> None:
        self._questions: dict[str, Dialog] = {}
        self._picker: Dialog | None = None

    @property
    def current(self) -> Dialog | None:
        """The dialog to show. Questions come oldest first, so a new one never replaces the one being answered."""
        return self._picker or next(iter(self._questions.values()), None)

    def show(self, message: OutgoingMessage) -> None:
        buttons = [] if message.unfinished else [button for row in message.buttons for button in row]
        if not buttons:
            self.close(message.slot)
        elif (dialog := Dialog(message, _number_buttons(buttons))).is_question:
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
        """Close the picker. Questions stay open."""
        self._picker = None


def without_choices(message: OutgoingMessage) -> OutgoingMessage:
    """Remove the list of choices from a question's text, since the dialog shows them.

    A question includes that list for platforms whose buttons are too small for a whole choice.
    """
    listed = "".join(f"\n{button.label}" for row in message.buttons for button in row)
    if not listed or (index := message.body.text.find(f"{listed}\n")) < 0:
        return message
    return replace(
        message, body=message.body.slice(0, index) + message.body.slice(index + len(listed), len(message.body.text))
    )


def _number_buttons(buttons: list[RenderedButton]) -> dict[str, RenderedButton]:
    """Key the buttons by number. Labels that are already numbered keep their numbers, which the message refers to."""
    numbered = [(match, button) for button in buttons if (match := _NUMBERED.fullmatch(button.label))]
    if len(numbered) == len(buttons):
        return {match[1]: RenderedButton(match[2], button.action, button.tone) for match, button in numbered}
    return {str(number): button for number, button in enumerate(buttons, 1)}
