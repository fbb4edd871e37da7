"""Pure functions that decide which entries of a session to summarise, to truncate and to keep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from core.base.text import shorten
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
    """The limits that a compression plan should meet."""

    max_tokens: int  # the size that the kept entries should fit in
    keep_first: int  # messages to keep at the start
    keep_last: int  # messages to keep at the end
    tail_tokens: int = 0  # more of the end is kept while it fits both this and `tail_messages`
    tail_messages: int = 0


@dataclass(frozen=True)
class CompressionPlan:
    """A context split into a head and a tail to keep, and a middle to summarise."""

    head: list[StoredEntry]
    middle: list[StoredEntry]
    tail: list[StoredEntry]
    saved_tokens: int  # not counting the summary's own size

    @property
    def kept_tokens(self) -> int:
        return count_tokens(self.head) + count_tokens(self.tail)

    def build_context(self, summary: str, later: Sequence[StoredEntry]) -> list[StoredEntry]:
        """Return the new context. `later` holds the entries that were added since the plan was made."""
        context = list(self.head)
        if self.middle:
            context.append(replace(self.middle[-1], entry=User("", preface=f"{SUMMARY_HEADING}\n{summary}")))
        context += [*self.tail, *later]
        return [_clear_usage(stored) for stored in context]


def plan_compression(entries: Sequence[StoredEntry], target: CompressionTarget) -> CompressionPlan:
    """Plan a compression of these entries.

    A tool call is never separated from its result, and the newest message from a person always follows the summary.
    """
    groups = _group_by_message(entries)
    newest = max((index for index, group in enumerate(groups) if is_from_person(group[0].entry)), default=len(groups))
    start = min(_head_length(groups, target), newest)
    end = max(len(groups) - _tail_length(groups, target), start)
    head, middle, tail = groups[:start], groups[start:end], groups[end:]
    if start <= newest < end:
        tail.insert(0, middle.pop(newest - start))
    if all(is_summary(group[0].entry) for group in middle):  # there is nothing new to summarise
        head, middle = head + middle, []
    first, last = _flatten(head), _flatten(tail)
    kept = _truncate_results(first + last, target.max_tokens)
    return CompressionPlan(
        kept[: len(first)], _flatten(middle), kept[len(first) :], count_tokens(entries) - count_tokens(kept)
    )


def count_tokens(entries: Sequence[StoredEntry]) -> int:
    return sum(tokens.estimate_message(stored.entry) for stored in entries if not isinstance(stored.entry, CallStarted))


def is_summary(entry: Entry) -> bool:
    return isinstance(entry, User) and not entry.text and entry.preface.startswith(SUMMARY_HEADING)


def _group_by_message(entries: Sequence[StoredEntry]) -> list[list[StoredEntry]]:
    """Group each user or assistant message with the tool entries that follow it."""
    groups: list[list[StoredEntry]] = []
    for stored in entries:
        if isinstance(stored.entry, User | Assistant) or not groups:
            groups.append([])
        groups[-1].append(stored)
    return groups


def _flatten(groups: list[list[StoredEntry]]) -> list[StoredEntry]:
    return [stored for group in groups for stored in group]


def _count_messages(group: list[StoredEntry]) -> int:
    return sum(not isinstance(stored.entry, CallStarted) for stored in group)


def _head_length(groups: list[list[StoredEntry]], target: CompressionTarget) -> int:
    """Return how many groups to keep at the start."""
    messages = 0
    for taken, group in enumerate(groups):
        if messages >= target.keep_first or is_summary(group[0].entry):
            return taken
        messages += _count_messages(group)
    return len(groups)


def _tail_length(groups: list[list[StoredEntry]], target: CompressionTarget) -> int:
    """Return how many groups to keep at the end: at least one, as the last answer's calls may still be running."""
    messages = total_tokens = 0
    for taken, group in enumerate(reversed(groups)):
        total_tokens += count_tokens(group)
        fits = total_tokens <= target.tail_tokens and messages + _count_messages(group) <= target.tail_messages
        if messages >= max(target.keep_last, 1) and not fits:
            return taken
        messages += _count_messages(group)
    return len(groups)


def _truncate_results(entries: list[StoredEntry], max_tokens: int) -> list[StoredEntry]:
    """Truncate tool results, oldest first, until the entries fit in `max_tokens`."""
    excess, kept = count_tokens(entries) - max_tokens, []
    for stored in entries:
        if excess > 0 and isinstance(result := stored.entry, ToolResult):
            share = max(1 - excess / max(tokens.estimate_message(result), 1), 0)
            max_length = max(MIN_RESULT_CHARACTERS, int(len(result.text) * share))
            text = shorten(result.text, max_length, whole="the stored transcript")
            short = replace(result, text=text, images=())
            stored = replace(stored, entry=short)
            excess -= tokens.estimate_message(result) - tokens.estimate_message(short)
        kept.append(stored)
    return kept


def _clear_usage(stored: StoredEntry) -> StoredEntry:
    """Remove an answer's usage, because the prompt size that it records is wrong after compression."""
    return (
        replace(stored, entry=replace(stored.entry, usage=Usage())) if isinstance(stored.entry, Assistant) else stored
    )
