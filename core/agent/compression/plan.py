"""Decides what to summarise, what to shorten and what to keep. It calls nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.agent import documents
from core.agent.transcript import Entry, Line, Started
from core.models import tokens
from core.models.messages import Assistant, ToolResult, Usage, User, is_said

SUMMARY_HEADING = (
    "[Summary of the earlier conversation. It is background, not a request: what it calls done is done."
    " Act on the newest message after it.]"
)
SHORTENED_CHARACTERS = 600


@dataclass(frozen=True)
class Aim:
    room: int  # tokens that what is kept should fit in
    first: int  # messages to keep at the start
    last: int  # and at the end
    tail_tokens: int = 0  # more of the end is kept while it is within both of these
    tail_messages: int = 0


@dataclass(frozen=True)
class Plan:
    head: list[Line]
    middle: list[Line]
    tail: list[Line]
    saved: int  # tokens, before the summary is counted

    @property
    def kept(self) -> int:
        return size(self.head) + size(self.tail)

    def context(self, summary: str, later: Sequence[Line]) -> list[Line]:
        """`later` is what the session has gained since the plan was made."""
        note = [replace(line, entry=User("", preface=f"{SUMMARY_HEADING}\n{summary}")) for line in self.middle[-1:]]
        return [_uncounted(line) for line in (*self.head, *note, *self.tail, *later)]


def plan(lines: Sequence[Line], aim: Aim) -> Plan:
    """A call is never parted from its results, and the newest message from a person always follows the summary."""
    groups = _groups(lines)
    newest = max((index for index, group in enumerate(groups) if is_said(group[0].entry)), default=len(groups))
    start = min(_head_length(groups, aim), newest)
    end = max(len(groups) - _tail_length(groups, aim), start)
    head, middle, tail = groups[:start], groups[start:end], groups[end:]
    if start <= newest < end:
        tail.insert(0, middle.pop(newest - start))
    if all(is_summary(group[0].entry) for group in middle):  # nothing new would be said
        head, middle = head + middle, []
    first, last = _flat(head), _flat(tail)
    kept = _shortened(first + last, aim.room)
    return Plan(kept[: len(first)], _flat(middle), kept[len(first) :], size(lines) - size(kept))


def size(lines: Sequence[Line]) -> int:
    return sum(tokens.in_message(line.entry) for line in lines if not isinstance(line.entry, Started))


def is_summary(entry: Entry) -> bool:
    return isinstance(entry, User) and not entry.text and entry.preface.startswith(SUMMARY_HEADING)


def _groups(lines: Sequence[Line]) -> list[list[Line]]:
    groups: list[list[Line]] = []
    for line in lines:
        if isinstance(line.entry, User | Assistant) or not groups:
            groups.append([])
        groups[-1].append(line)
    return groups


def _flat(groups: list[list[Line]]) -> list[Line]:
    return [line for group in groups for line in group]


def _count(group: list[Line]) -> int:
    return sum(not isinstance(line.entry, Started) for line in group)


def _head_length(groups: list[list[Line]], aim: Aim) -> int:
    messages = 0
    for taken, group in enumerate(groups):
        if messages >= aim.first or is_summary(group[0].entry):
            return taken
        messages += _count(group)
    return len(groups)


def _tail_length(groups: list[list[Line]], aim: Aim) -> int:
    """At least one, as the last answer's calls may still be running."""
    messages = weight = 0
    for taken, group in enumerate(reversed(groups)):
        weight += size(group)
        fits = weight <= aim.tail_tokens and messages + _count(group) <= aim.tail_messages
        if messages >= max(aim.last, 1) and not fits:
            return taken
        messages += _count(group)
    return len(groups)


def _shortened(lines: list[Line], room: int) -> list[Line]:
    """Cut tool results, oldest first, until the lines fit."""
    excess, kept = size(lines) - room, []
    for line in lines:
        if excess > 0 and isinstance(result := line.entry, ToolResult):
            share = max(1 - excess / max(tokens.in_message(result), 1), 0)
            text = documents.capped(result.text, max(SHORTENED_CHARACTERS, int(len(result.text) * share)))
            line = replace(line, entry=(short := replace(result, text=text, images=())))
            excess -= tokens.in_message(result) - tokens.in_message(short)
        kept.append(line)
    return kept


def _uncounted(line: Line) -> Line:
    """An answer's usage says how large the prompt was, which is no longer true."""
    return replace(line, entry=replace(line.entry, usage=Usage())) if isinstance(line.entry, Assistant) else line
