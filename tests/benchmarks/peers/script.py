"""Questions whose answers can be traced word by word, and the verdict on what a chat shows."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from tests.benchmarks.peers.telegram import Chat

MARKER = re.compile(r"ask(\d{4})")
WORD = re.compile(r"k(\d{4})w(\d{4})")


@dataclass
class Question:
    number: int
    chat_id: int
    tokens: list[str]  # the scripted answer; each token holds exactly one numbered word
    update_id: int = 0
    requested_at: list[float] = field(default_factory=list)
    first_token_at: float | None = None
    last_token_at: float | None = None

    @property
    def text(self) -> str:
        return f"Please answer ask{self.number:04}"

    @property
    def prefix(self) -> str:
        return f"k{self.number:04}w"

    @property
    def last_word(self) -> str:
        return word(self.number, len(self.tokens))


def word(number: int, position: int) -> str:
    return f"k{number:04}w{position:04}"


def prose(number: int, words: int) -> list[str]:
    return [word(number, 1), *(" " + word(number, position) for position in range(2, words + 1))]


def markdown(number: int, characters: int) -> list[str]:
    """Headings, styled text, lists and code. One code block is too long for any single message."""
    opening = ["## {}\n\n", "**{}** ", "{} (a < b & c), ", "`{}` ", "{} 🚀 ", *["{} "] * 40, "{}.\n\n"]
    bullets = ["- {}!\n", "- {} snake_case\n", "- {}\n\n"]
    shapes: list[str] = []
    for code_lines in (10, 150, *[10] * (characters // 1000)):
        shapes += [*opening, *bullets, "```python\n{} = []\n"]
        shapes += [*["{} = a_b[0] * 2  # <ok>\n"] * code_lines, "print({})\n```\n\n"]
        if sum(len(shape.format(word(0, 0))) for shape in shapes) >= characters:
            break
    return [shape.format(word(number, position)) for position, shape in enumerate(shapes, 1)]


def words_in(text: str) -> set[str]:
    return {found[0] for found in WORD.finditer(text)}


class Verdict(StrEnum):
    EXACT = "exact"  # every word once, in order
    LEFTOVER = "leftover"  # whole, but a fragment shows a second time
    DUPLICATED = "duplicated"  # every word shows twice or more
    DISORDERED = "disordered"
    CUT = "cut"  # some words are missing
    LOST = "lost"  # no word shows


def judge(question: Question, chat: Chat) -> Verdict:
    shown = [int(position) for number, position in WORD.findall(chat.text) if int(number) == question.number]
    expected = list(range(1, len(question.tokens) + 1))
    if shown == expected:
        return Verdict.EXACT
    if not shown:
        return Verdict.LOST
    if set(shown) != set(expected):
        return Verdict.CUT
    if len(shown) == len(expected):
        return Verdict.DISORDERED
    return Verdict.DUPLICATED if min(map(shown.count, expected)) > 1 else Verdict.LEFTOVER


def crossed(questions: Mapping[int, Question], chats: Mapping[int, Chat]) -> int:
    """How many answers ever appeared, even briefly, in a chat that did not ask for them."""
    return len(
        {
            number
            for chat_id, chat in chats.items()
            for _, text in chat.frames
            for number, _ in WORD.findall(text)
            if questions[int(number)].chat_id != chat_id
        }
    )


def first_seen_at(question: Question, chat: Chat) -> float | None:
    return next((at for at, text in chat.frames if question.prefix in text), None)


def final_at(question: Question, chat: Chat) -> float | None:
    """When the lasting messages that hold the answer last changed; None until its end shows."""
    if question.last_word not in chat.text:
        return None
    return max(message.changed_at for message in chat.messages.values() if question.prefix in message.content.text)
