"""Decides what to summarise, what to shorten and what to keep. It calls nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.agent import documents
from core.models import tokens
from core.models.messages import Assistant, ToolResult, Usage, User, is_from_person
from core.sessions.transcript import CallStarted, Entry, StoredEntry

SUMMARY_HEADING = (
    "[Summary of the earlier conversation. It is background, not a request: what it calls done is done."
    " Act on the newest message after it.]"
)
MIN_RESULT_CHARACTERS = 600


@dataclass(frozen=True)
class CompressionTarget:
    max_tokens: int  # tokens that what is kept should fit in
    keep_first: int  # messages to keep at the start
    keep_last: int  # and at the end
    tail_tokens: int = 0  # more of the end is kept while it is within both of these
    tail_messages: int = 0


@dataclass(frozen=True)
class CompressionPlan:
    head: list[StoredEntry]
    middle: list[StoredEntry]
    tail: list[StoredEntry]
    saved_tokens: int  # tokens, before the summary is counted

    @property
    def kept_tokens(self) -> int:
        return count_tokens(self.head) + count_tokens(self.tail)

    def build_context(self, summary: str, later: Sequence[StoredEntry]) -> list[StoredEntry]:
        """`later` is what the session has gained since the plan was made."""
        note = [replace(line, entry=User("", preface=f"{SUMMARY_HEADING}\n{summary}")) for line in self.middle[-1:]]
        return [_clear_usage(line) for line in (*self.head, *note, *self.tail, *later)]


def plan_compression(lines: Sequence[StoredEntry], aim: CompressionTarget) -> CompressionPlan:
    """A call is never parted from its results, and the newest message from a person always follows the summary."""
    groups = _group_by_message(lines)
    newest = max((index for index, group in enumerate(groups) if is_from_person(group[0].entry)), default=len(groups))
    start = min(_head_length(groups, aim), newest)
    end = max(len(groups) - _tail_length(groups, aim), start)
    head, middle, tail = groups[:start], groups[start:end], groups[end:]
    if start <= newest < end:
        tail.insert(0, middle.pop(newest - start))
    if all(is_summary(group[0].entry) for group in middle):  # nothing new would be said
        head, middle = head + middle, []
    first, last = _flatten(head), _flatten(tail)
    kept = _truncate_results(first + last, aim.max_tokens)
    return CompressionPlan(
        kept[: len(first)], _flatten(middle), kept[len(first) :], count_tokens(lines) - count_tokens(kept)
    )


def count_tokens(lines: Sequence[StoredEntry]) -> int:
    return sum(tokens.estimate_message(line.entry) for line in lines if not isinstance(line.entry, CallStarted))


def is_summary(entry: Entry) -> bool:
    return isinstance(entry, User) and not entry.text and entry.preface.startswith(SUMMARY_HEADING)


def _group_by_message(lines: Sequence[StoredEntry]) -> list[list[StoredEntry]]:
    groups: list[list[StoredEntry]] = []
    for line in lines:
        if isinstance(line.entry, User | Assistant) or not groups:
            groups.append([])
        groups[-1].append(line)
    return groups


def _flatten(groups: list[list[StoredEntry]]) -> list[StoredEntry]:
    return [line for group in groups for line in group]


def _count_messages(group: list[StoredEntry]) -> int:
    return sum(not isinstance(line.entry, CallStarted) for line in group)


def _head_length(groups: list[list[StoredEntry]], aim: CompressionTarget) -> int:
    messages = 0
    for taken, group in enumerate(groups):
        if messages >= aim.keep_first or is_summary(group[0].entry):
            return taken
        messages += _count_messages(group)
    return len(groups)


def _tail_length(groups: list[list[StoredEntry]], aim: CompressionTarget) -> int:
    """At least one, as the last answer's calls may still be running."""
    messages = weight = 0
    for taken, group in enumerate(reversed(groups)):
        weight += count_tokens(group)
        fits = weight <= aim.tail_tokens and messages + _count_messages(group) <= aim.tail_messages
        if messages >= max(aim.keep_last, 1) and not fits:
            return taken
        messages += _count_messages(group)
    return len(groups)


def _truncate_results(lines: list[StoredEntry], room: int) -> list[StoredEntry]:
    """Cut tool results, oldest first, until the lines fit."""
    excess, kept = count_tokens(lines) - room, []
    for line in lines:
        if excess > 0 and isinstance(result := line.entry, ToolResult):
            share = max(1 - excess / max(tokens.estimate_message(result), 1), 0)
            text = documents.truncate_middle(result.text, max(MIN_RESULT_CHARACTERS, int(len(result.text) * share)))
            line = replace(line, entry=(short := replace(result, text=text, images=())))
            excess -= tokens.estimate_message(result) - tokens.estimate_message(short)
        kept.append(line)
    return kept


def _clear_usage(line: StoredEntry) -> StoredEntry:
    """An answer's usage says how large the prompt was, which is no longer true."""
    return replace(line, entry=replace(line.entry, usage=Usage())) if isinstance(line.entry, Assistant) else line
