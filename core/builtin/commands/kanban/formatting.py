"""Cards and their history as lines of text. The styles fall away when the output is piped."""

import time
from collections.abc import Iterator, Mapping, Sequence

from core.base import text_tables
from core.base.text import Phrase, Text, bold, code, italic, join_text, lines, truncate_line
from core.kanban.cards.card import STATUS_NAMES, Card, Json, Status
from core.kanban.cards.queries import CardDetail
from core.kanban.cards.reasons import localize_reason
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
        return code(card.id), "  ", state, assignee, italic(tenant), truncate_line(card.title, _MAX_TEXT_LENGTH)

    return lines(*map(row, cards, rows))


def format_counts(counts: Mapping[Status, int]) -> Text:
    return join_text(", ", ((STATUS_NAMES[status], f" {count}") for status, count in counts.items()))


def format_event(each: Json, *, named: bool = False) -> Text:
    facts = (
        f"{key}={truncate_line(str(value), 120)}"
        for key, value in (each["payload"] or {}).items()
        if value and key not in _HIDDEN_PAYLOAD_KEYS
    )
    name = (code(each["task_id"]), " ", truncate_line(each["title"], 40), "  ") if named else ""
    return format_time(each["created_at"]), "  ", name, bold(each["kind"]), "".join(f" {fact}" for fact in facts)


def format_attempt(each: Json, longest: int = _MAX_TEXT_LENGTH) -> Text:
    took = f", {each['ended_at'] - each['started_at']} s" if each["ended_at"] else ""
    said = "".join(f"\n    {truncate_line(each[key], longest)}" for key in ("summary", "error") if each[key])
    return (
        f"  #{each['id']} ",
        bold(each["outcome"] or STATUS_NAMES["running"]),
        f"  {each['profile'] or '-'}, {format_time(each['started_at'])}{took}{said}",
    )


def format_tree(steps: Sequence[tuple[int, Card]], actor: Actor) -> Iterator[Text]:
    def is_last(index: int, depth: int) -> bool:
        return next((level for level, _ in steps[index + 1 :] if level <= depth), 0) < depth

    for index, (depth, card) in enumerate(steps):
        trunk = "".join("   " if is_last(index, level) else "│  " for level in range(1, depth))
        title = truncate_line(card.title, 60) if actor.may_see(card) else "…"
        branch = f"  {trunk}{'└' if is_last(index, depth) else '├'}─ "
        yield branch, code(card.id), " ", STATUS_NAMES[card.status], f"  {title}"


def format_detail(found: CardDetail, above: list[Text], below: list[Text], *, brief: bool) -> Text:
    """`brief` is for a chat."""
    card, longest, most = found.card, 300 if brief else _MAX_TEXT_LENGTH, 5 if brief else 1000
    facts: list[tuple[Text, object]] = [
        (Phrase("Status"), STATUS_NAMES[card.status]),
        (Phrase("Reason"), localize_reason(card.reason or "")),
        (Phrase("Assignee"), card.assignee or "-"),
        (Phrase("Tenant"), card.tenant),
        (Phrase("Priority"), card.priority),
        (
            Phrase("Workspace"),
            not brief and " ".join(filter(None, (card.workspace_kind, card.workspace_path, card.branch_name))),
        ),
        (Phrase("Skills"), ", ".join(card.json()["skills"])),
        (Phrase("Created"), f"{format_time(card.created_at)}, {card.created_by}"),
        (Phrase("Completed"), card.completed_at and format_time(card.completed_at)),
    ]
    sections: list[tuple[Text, Sequence[Text]]] = [
        (Phrase("Body"), [truncate_line(card.body, 1000) if brief else card.body] if card.body else []),
        (Phrase("Waits for"), above),
        (Phrase("Needed by"), below),
        (Phrase("Result"), [said] if (said := card.result or (not card.is_open and found.latest_summary)) else []),
        (
            Phrase("Comments"),
            [
                ("  ", italic(each["author"]), f": {truncate_line(each['body'], longest)}")
                for each in found.comments[-most:]
            ],
        ),
        (Phrase("Runs"), [format_attempt(each, longest) for each in found.runs[-most:]]),
        (Phrase("Events"), [] if brief else [("  ", format_event(each)) for each in found.events[-20:]]),
    ]
    head = lines(
        (code(card.id), " ", bold(card.title)),
        *((name, ": ", fact if isinstance(fact, Phrase) else str(fact)) for name, fact in facts if fact),
    )
    return join_text("\n\n", [head, *(lines(bold(name), *body) for name, body in sections if body)])
