"""Cards and their history as lines of text. The styles fall away when the output is piped."""

import time
from collections.abc import Iterator, Mapping, Sequence

from core import tables
from core.board.cards import STATUS_NAMES, Card, Json, Status
from core.board.desk import Actor
from core.board.queries import Detail
from core.board.reasons import worded
from core.text import Phrase, Text, bold, code, excerpt, italic, joined, lines

_WHOLE = 10_000
_UNSHOWN_FACTS = ("parcel", "slot", "lock", "expires", "run_id", "result_len", "len")


def moment(at: int | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at)) if at else "-"


def table(cards: Sequence[Card]) -> Text:
    rows = tables.padded([(card.status, card.assignee or "-", card.tenant or "") for card in cards])

    def row(card: Card, cells: list[str]) -> Text:
        status, assignee, tenant = (cell and f"{cell}  " for cell in cells)
        name = STATUS_NAMES[card.status], status.removeprefix(card.status)
        state = bold(name) if card.status in ("running", "blocked") else name
        return code(card.id), "  ", state, assignee, italic(tenant), excerpt(card.title, _WHOLE)

    return lines(*map(row, cards, rows))


def tally(counts: Mapping[Status, int]) -> Text:
    return joined(", ", ((STATUS_NAMES[status], f" {count}") for status, count in counts.items()))


def event(each: Json, *, named: bool = False) -> Text:
    facts = (
        f"{key}={excerpt(str(value), 120)}"
        for key, value in (each["payload"] or {}).items()
        if value and key not in _UNSHOWN_FACTS
    )
    name = (code(each["task_id"]), " ", excerpt(each["title"], 40), "  ") if named else ""
    return moment(each["created_at"]), "  ", name, bold(each["kind"]), "".join(f" {fact}" for fact in facts)


def run(each: Json, longest: int = _WHOLE) -> Text:
    took = f", {each['ended_at'] - each['started_at']} s" if each["ended_at"] else ""
    said = "".join(f"\n    {excerpt(each[key], longest)}" for key in ("summary", "error") if each[key])
    return (
        f"  #{each['id']} ",
        bold(each["outcome"] or STATUS_NAMES["running"]),
        f"  {each['profile'] or '-'}, {moment(each['started_at'])}{took}{said}",
    )


def tree(steps: Sequence[tuple[int, Card]], actor: Actor) -> Iterator[Text]:
    def is_last(index: int, depth: int) -> bool:
        return next((level for level, _ in steps[index + 1 :] if level <= depth), 0) < depth

    for index, (depth, card) in enumerate(steps):
        trunk = "".join("   " if is_last(index, level) else "│  " for level in range(1, depth))
        title = excerpt(card.title, 60) if actor.may_see(card) else "…"
        branch = f"  {trunk}{'└' if is_last(index, depth) else '├'}─ "
        yield branch, code(card.id), " ", STATUS_NAMES[card.status], f"  {title}"


def detail(found: Detail, above: list[Text], below: list[Text], *, brief: bool) -> Text:
    """`brief` is for a chat."""
    card, longest, most = found.card, 300 if brief else _WHOLE, 5 if brief else 1000
    facts: list[tuple[Text, object]] = [
        (Phrase("Status"), STATUS_NAMES[card.status]),
        (Phrase("Reason"), worded(card.reason or "")),
        (Phrase("Assignee"), card.assignee or "-"),
        (Phrase("Tenant"), card.tenant),
        (Phrase("Priority"), card.priority),
        (
            Phrase("Workspace"),
            not brief and " ".join(filter(None, (card.workspace_kind, card.workspace_path, card.branch_name))),
        ),
        (Phrase("Skills"), ", ".join(card.json()["skills"])),
        (Phrase("Created"), f"{moment(card.created_at)}, {card.created_by}"),
        (Phrase("Completed"), card.completed_at and moment(card.completed_at)),
    ]
    sections: list[tuple[Text, Sequence[Text]]] = [
        (Phrase("Body"), [excerpt(card.body, 1000) if brief else card.body] if card.body else []),
        (Phrase("Waits for"), above),
        (Phrase("Needed by"), below),
        (Phrase("Result"), [said] if (said := card.result or (not card.is_open and found.latest_summary)) else []),
        (
            Phrase("Comments"),
            [("  ", italic(each["author"]), f": {excerpt(each['body'], longest)}") for each in found.comments[-most:]],
        ),
        (Phrase("Runs"), [run(each, longest) for each in found.runs[-most:]]),
        (Phrase("Events"), [] if brief else [("  ", event(each)) for each in found.events[-20:]]),
    ]
    head = lines(
        (code(card.id), " ", bold(card.title)),
        *((name, ": ", fact if isinstance(fact, Phrase) else str(fact)) for name, fact in facts if fact),
    )
    return joined("\n\n", [head, *(lines(bold(name), *body) for name, body in sections if body)])
