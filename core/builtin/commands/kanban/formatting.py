"""Formats cards and their history as lines of text. Styles are dropped when the output is piped."""

import time
from collections.abc import Iterator, Mapping, Sequence

from core.base import text_tables
from core.base.text import Phrase, Text, bold, code, italic, join_text, lines, truncate_line
from core.kanban.cards.card import STATUS_NAMES, Card, Json, Status
from core.kanban.cards.pull_requests import PullRequest
from core.kanban.cards.queries import CardDetail
from core.kanban.cards.reasons import AWAITING_APPROVAL, localize_reason
from core.kanban.cards.transaction import Actor

_MAX_TEXT_LENGTH = 10_000
_HIDDEN_PAYLOAD_KEYS = ("parcel", "slot", "lock", "expires", "run_id", "result_len", "len")


def format_time(at: int | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at)) if at else "-"


def format_table(cards: Sequence[Card]) -> Text:
    rows = text_tables.pad_cells([(card.status, card.assignee or "-", card.tenant or "") for card in cards])

    def row(card: Card, cells: list[str]) -> Text:
        status, assignee, tenant = (cell and f"{cell}  " for cell in cells)
        name = STATUS_NAMES[card.status], status.removeprefix(card.status)
        state = bold(name) if card.status in ("running", "blocked") else name
        title = truncate_line(card.title, _MAX_TEXT_LENGTH)
        waiting = ("  ", bold(AWAITING_APPROVAL)) if card.awaits_approval else ""
        return code(card.id), "  ", state, assignee, italic(tenant), title, waiting

    return lines(*map(row, cards, rows))


def format_counts(counts: Mapping[Status, int]) -> Text:
    return join_text(", ", ((STATUS_NAMES[status], f" {count}") for status, count in counts.items()))


def format_event(event: Json, *, named: bool = False) -> Text:
    """Format an event on one line. With `named`, include its card's id and title."""
    details = (
        f"{key}={truncate_line(str(value), 120)}"
        for key, value in (event["payload"] or {}).items()
        if value and key not in _HIDDEN_PAYLOAD_KEYS
    )
    name = (code(event["task_id"]), " ", truncate_line(event["title"], 40), "  ") if named else ""
    return (
        format_time(event["created_at"]),
        "  ",
        name,
        bold(event["kind"]),
        "".join(f" {detail}" for detail in details),
    )


def format_attempt(attempt: Json, max_length: int = _MAX_TEXT_LENGTH) -> Text:
    duration = f", {attempt['ended_at'] - attempt['started_at']} s" if attempt["ended_at"] else ""
    notes = "".join(f"\n    {truncate_line(attempt[key], max_length)}" for key in ("summary", "error") if attempt[key])
    return (
        f"  #{attempt['id']} ",
        bold(attempt["outcome"] or STATUS_NAMES["running"]),
        f"  {attempt['profile'] or '-'}, {format_time(attempt['started_at'])}{duration}{notes}",
    )


def format_tree(steps: Sequence[tuple[int, Card]], actor: Actor) -> Iterator[Text]:
    """Draw a dependency tree from `queries.tree`. The titles of cards that the actor may not see are hidden."""

    def is_last(index: int, depth: int) -> bool:
        return next((level for level, _ in steps[index + 1 :] if level <= depth), 0) < depth

    for index, (depth, card) in enumerate(steps):
        trunk = "".join("   " if is_last(index, level) else "│  " for level in range(1, depth))
        title = truncate_line(card.title, 60) if actor.may_see(card) else "…"
        branch = f"  {trunk}{'└' if is_last(index, depth) else '├'}─ "
        yield branch, code(card.id), " ", STATUS_NAMES[card.status], f"  {title}"


def _describe_pull_request(pull: PullRequest | None) -> str:
    if pull is None:
        return ""
    return " ".join(filter(None, (pull.url, f"({pull.state})", pull.error)))


def format_detail(detail: CardDetail, prerequisites: list[Text], dependents: list[Text], *, brief: bool) -> Text:
    """Format a card for `kanban show`, with its two dependency trees. `brief` shortens it for a chat."""
    card = detail.card
    max_length = 300 if brief else _MAX_TEXT_LENGTH
    max_items = 5 if brief else 1000
    result = card.result or (None if card.is_open else detail.latest_summary)
    fields: list[tuple[Text, object]] = [
        (Phrase("Status"), STATUS_NAMES[card.status]),
        (Phrase("Reason"), localize_reason(card.reason or "")),
        (Phrase("Assignee"), card.assignee or "-"),
        (Phrase("Tenant"), card.tenant),
        (Phrase("Priority"), card.priority),
        (
            Phrase("Workspace"),
            not brief and " ".join(filter(None, (card.workspace_kind, card.workspace_path, card.branch_name))),
        ),
        (Phrase("Repository"), card.repo),
        (Phrase("Pull request"), _describe_pull_request(detail.pull_request)),
        (Phrase("Skills"), ", ".join(card.json()["skills"])),
        (Phrase("Created"), f"{format_time(card.created_at)}, {card.created_by}"),
        (Phrase("Completed"), card.completed_at and format_time(card.completed_at)),
    ]
    sections: list[tuple[Text, Sequence[Text]]] = [
        (Phrase("Body"), [truncate_line(card.body, 1000) if brief else card.body] if card.body else []),
        (Phrase("Waits for"), prerequisites),
        (Phrase("Needed by"), dependents),
        (Phrase("Result"), [result] if result else []),
        (
            Phrase("Comments"),
            [
                ("  ", italic(each["author"]), f": {truncate_line(each['body'], max_length)}")
                for each in detail.comments[-max_items:]
            ],
        ),
        (Phrase("Runs"), [format_attempt(each, max_length) for each in detail.runs[-max_items:]]),
        (Phrase("Events"), [] if brief else [("  ", format_event(each)) for each in detail.events[-20:]]),
    ]
    head = lines(
        (code(card.id), " ", bold(card.title)),
        *((name, ": ", value if isinstance(value, Phrase) else str(value)) for name, value in fields if value),
    )
    return join_text("\n\n", [head, *(lines(bold(name), *body) for name, body in sections if body)])
