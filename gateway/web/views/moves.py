"""The board's columns, and the commands that move a card between them."""

from dataclasses import dataclass

from core.kanban.cards.card import Status

COLUMNS: dict[str, tuple[Status, ...]] = {
    "triage": ("triage",),
    "waiting": ("todo", "scheduled"),
    "ready": ("ready", "review"),
    "running": ("running",),
    "blocked": ("blocked",),
    "done": ("done",),
}


@dataclass(frozen=True)
class CardMove:
    """A command that the page offers for cards in some statuses. The command still checks its own rules."""

    command: str
    to: str | None  # dropping a card on this column runs the command
    statuses: tuple[Status, ...]


_OPEN: tuple[Status, ...] = ("triage", "todo", "scheduled", "ready", "review", "running", "blocked")
MOVES = (
    CardMove("promote", "ready", ("triage", "todo")),
    CardMove("unblock", "ready", ("blocked", "scheduled")),
    CardMove("complete", "done", ("ready", "review", "running", "blocked")),
    CardMove("reclaim", "ready", ("running",)),
    CardMove("block", "blocked", ("ready", "review", "running")),
    CardMove("schedule", "waiting", ("todo", "ready", "review", "running", "blocked")),
    CardMove("reopen", "ready", ("done",)),
    CardMove("cancel", None, _OPEN),  # `archive` would start the cards that wait for it
    CardMove("archive", None, ("done",)),
)
