"""Renders cards for a chat, as short lines that fit a phone, with buttons that run commands."""

from collections.abc import Sequence

from core.base.text import Markdown, Phrase, Text, bold, code, italic, join_text, lines, truncate_line
from core.kanban.cards import rules
from core.kanban.cards.card import Card, EventKind, Json, Status
from core.kanban.cards.queries import MAX_DONE_COUNT, Overview
from core.kanban.cards.reasons import AWAITING_APPROVAL, localize_reason
from core.kanban.chat.pull_request_views import format_news
from core.kanban.folders import DEFAULT_BOARD
from core.platforms.types import Button, Buttons, ButtonStyle, Post

MAX_STEPS_SHOWN = 20
ICONS: dict[Status, str] = {
    "triage": "💭",
    "todo": "⏳",
    "scheduled": "🕓",
    "ready": "🔜",
    "review": "🔜",
    "running": "▶️",
    "blocked": "⛔",
    "done": "✅",
    "archived": "✖️",
}
LABELS: dict[Status, Phrase] = {
    "triage": Phrase("Triage"),
    "todo": Phrase("Waiting"),
    "scheduled": Phrase("Scheduled"),
    "ready": Phrase("Ready"),
    "review": Phrase("In review"),
    "running": Phrase("Running"),
    "blocked": Phrase("Blocked"),
    "done": Phrase("Done"),
    "archived": Phrase("Archived"),
}


def card_line(card: Card) -> Text:
    return (
        code(card.id),
        " ",
        truncate_line(card.title, 60),
        (" · ", italic(truncate_line(card.assignee, 30))) if card.assignee else "",
    )


def status_line(card: Card) -> Text:
    reason = ("\n    ", italic(localize_reason(truncate_line(card.reason, 200)))) if card.reason else ""
    return _icon(card), " ", card_line(card), reason


def _icon(card: Card) -> str:
    return "🔐" if card.awaits_approval else ICONS[card.status]


def _overview_line(card: Card) -> Text:
    return (card_line(card), " · ", AWAITING_APPROVAL) if card.awaits_approval else card_line(card)


def live_post(plan: Sequence[Card]) -> Post:
    """Render the live message of a plan or of a single card, which is edited as the work goes on."""
    lead = next((card for card in plan if card.plan is None), plan[0])
    title = bold(truncate_line(lead.title, 200))
    if len(plan) == 1:
        label = AWAITING_APPROVAL if lead.awaits_approval else LABELS[lead.status]
        state = join_text(" · ", (label, code(lead.id), lead.assignee or Phrase("unassigned")))
        # A request for approval, and the reason why a card is blocked, each come as a message of their own.
        is_told_apart = lead.awaits_approval or rules.waits_for_a_person(lead)
        reason = italic(localize_reason(truncate_line(lead.reason, 200))) if lead.reason and not is_told_apart else None
        return Post(lines(title, (_icon(lead), " ", state), reason), buttons(lead, plan))
    is_only_a_heading = lead.status == "done" and lead.started_at is None  # as a swarm's root is
    steps = [card for card in plan if not (card is lead and is_only_a_heading)]
    progress = Phrase("{done} of {total} done", done=sum(card.status == "done" for card in steps), total=len(steps))
    shown = (
        steps if len(steps) <= MAX_STEPS_SHOWN else sorted(steps, key=lambda card: not card.is_open)[:MAX_STEPS_SHOWN]
    )
    more = Phrase("…and {count} more", count=len(steps) - len(shown)) if len(shown) < len(steps) else None
    return Post(lines((title, " · ", progress), *map(status_line, shown), more), buttons(lead, plan))


def buttons(lead: Card, plan: Sequence[Card], *, details: bool = True) -> Buttons:
    """Return the buttons under a plan: Start or Unblock for cards that need it, then Details and Cancel."""
    stuck = [card for card in plan if rules.waits_for_a_person(card) or card.status == "scheduled"][:3]
    focus = next(iter(stuck or [card for card in plan if card.status == "running"]), lead)
    last_row = [Button(Phrase("Details"), f"/kanban press details {focus.id}")] if details else []
    if any(card.is_open for card in plan):
        last_row.append(Button(Phrase("Cancel"), f"/kanban press cancel {lead.id}", ButtonStyle.DANGER))
    rows: list[tuple[Button, ...]] = [(_resume_button(card, named=len(plan) > 1),) for card in stuck]
    if lead.status == "ready" and not lead.assignee:
        rows.append((Button(Phrase("Start"), f"/kanban press start {lead.id}", ButtonStyle.GOOD),))
    if last_row:
        rows.append(tuple(last_row))
    return tuple(rows)


def _resume_button(card: Card, *, named: bool) -> Button:
    verb = Phrase("Retry") if card.gave_up else Phrase("Unblock")
    return Button(
        (verb, " ", truncate_line(card.title, 24)) if named else verb,
        f"/kanban press resume {card.id}",
        ButtonStyle.GOOD,
    )


def event_post(card: Card, kind: str, payload: Json, plan_title: str = "") -> Post | None:
    """Render the notice of an event. Return None for the kinds that subscribers are not notified of."""
    card_label = (
        code(card.id),
        " ",
        bold(truncate_line(card.title, 120)),
        f" · {card.assignee}" if card.assignee else "",
    )
    name = (card_label, "" if card.board == DEFAULT_BOARD else f" · {card.board}")
    hint = italic(Phrase("Reply to this message to answer, and the work will continue."))
    error = localize_reason(truncate_line(payload.get("error") or "", 1000))
    match kind:
        case EventKind.COMPLETED:
            summary = payload.get("summary")
            goal = bold(truncate_line(plan_title, 200)) if plan_title else None
            heading = Phrase("✅ Done: {card}", card=name)
            return Post(lines(goal, heading, _worktree_line(card), Markdown(summary) if summary else None))
        case EventKind.BLOCKED | EventKind.BLOCK_LOOP_DETECTED:
            heading = (
                Phrase("⛔ Blocked: {card}", card=name)
                if kind == EventKind.BLOCKED
                else Phrase("⛔ Blocked again: {card}", card=name)
            )
            reason = payload.get("reason")
            return Post(lines(heading, reason and localize_reason(reason), hint))
        case EventKind.GAVE_UP:
            heading = Phrase("⛔ Gave up after {count} attempts: {card}", count=payload.get("failures", 1), card=name)
            return Post(lines(heading, error), ((_resume_button(card, named=False),),))
        case EventKind.PULL_REQUEST:
            return Post(format_news(card, name, payload))
        case EventKind.CRASHED | EventKind.TIMED_OUT:
            return Post(lines(Phrase("⚠️ Failed, and will be tried again: {card}", card=name), error))
    return None


def _worktree_line(card: Card) -> Text | None:
    if card.repo or not (card.branch_name and card.workspace_path):
        return None
    return Phrase("Branch {branch} in {folder}", branch=code(card.branch_name), folder=code(card.workspace_path))


def overview_post(board: str, overview: Overview) -> Post:
    """Render one page of a board, with buttons to move between pages."""

    def count(status: Status) -> str:
        number = overview.counts[status]
        return f"{MAX_DONE_COUNT}+" if status == "done" and number > MAX_DONE_COUNT else str(number)

    title = bold(Phrase("Board {board}", board=board))
    if not overview.cards:
        return Post(
            lines(
                title,
                Phrase(
                    "No cards yet. Create one with {command}.", command=code("kanban create TITLE --assignee default")
                ),
            )
        )
    rows: list[Text] = [title, join_text("  ", (f"{ICONS[status]} {count(status)}" for status in overview.counts))]
    for status in overview.counts:
        if cards := [card for card in overview.cards if card.status == status]:
            rows += ["", (ICONS[status], " ", bold(LABELS[status]), f" ({count(status)})"), *map(_overview_line, cards)]
    page, pages = overview.page, overview.pages
    if pages > 1:
        rows += ["", italic(Phrase("Page {page} of {pages}", page=page, pages=pages))]
    # The buttons identify the board by one of its cards, because its slug may not fit in a button.
    page_links = ((Phrase("‹ Back"), page - 1), (Phrase("Refresh"), page), (Phrase("Next ›"), page + 1))
    page_buttons = (
        Button(label, f"/kanban press page {overview.cards[0].id} {to}") for label, to in page_links if 0 < to <= pages
    )
    return Post(lines(*rows), (tuple(page_buttons),))
