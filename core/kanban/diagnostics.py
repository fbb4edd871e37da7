"""Finds the cards that will not get done without help."""

import re
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple, get_args

from core.base.durations import DAY
from core.base.text import Phrase, Text, code, plain_text
from core.kanban.cards.card import QUEUED, Card, Json
from core.kanban.cards.reasons import localize_reason
from core.kanban.cards.transaction import BoardTx
from core.storage.dialect import fetch_column

Severity = Literal["warning", "error", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
STUCK_AFTER_SECONDS = DAY
_SUMMARIES = """
    SELECT card, summary FROM attempts JOIN cards ON cards.id = card
    WHERE board = $1 AND card = coalesce($2, card) AND status != 'archived' AND summary IS NOT NULL
    ORDER BY attempts.id DESC LIMIT 500
"""


class DispatchInfo(NamedTuple):
    """What decides whether a ready card will be started."""

    profiles: Collection[str]
    default_assignee: str
    is_dispatched: bool


class CardProblem(NamedTuple):
    """One finding about a card."""

    kind: str
    severity: Severity
    title: Text

    def json(self) -> Json:
        return {"kind": self.kind, "severity": self.severity, "title": plain_text(self.title)}


async def find_problems(
    tx: BoardTx, dispatch_info: DispatchInfo, min_severity: Severity, card_id: str | None
) -> list[tuple[Card, list[CardProblem]]]:
    """Return the cards with problems of at least `min_severity`, the most severe first."""
    invented = await _invented_ids(tx, card_id)
    where = "board = $1 AND (status NOT IN ('done', 'archived') OR id = ANY($2)) ORDER BY seq"
    found = []
    cards = [await tx.get(card_id)] if card_id else await tx.select_cards(where, tx.board, list(invented))
    for card in cards:
        problems = list(_problems_of(card, dispatch_info, tx.now))
        if ids := invented.get(card.id):
            title = Phrase("Its summary names cards that do not exist: {ids}", ids=", ".join(ids))
            problems.append(CardProblem("invented_task_ids", "warning", title))
        problems = [
            problem for problem in problems if SEVERITIES.index(problem.severity) >= SEVERITIES.index(min_severity)
        ]
        if problems and tx.actor.may_see(card):
            found.append((card, problems))
    return sorted(found, key=lambda pair: -max(SEVERITIES.index(problem.severity) for problem in pair[1]))


def _problems_of(card: Card, dispatch_info: DispatchInfo, now: int) -> Iterator[CardProblem]:
    if card.gave_up or max(card.failures, card.violations) > 1:
        title = Phrase(
            "It failed {count} times: {cause}",
            count=max(card.failures, card.violations),
            cause=localize_reason(card.reason or "-"),
        )
        yield CardProblem("repeated_failures", "critical" if card.gave_up else "error", title)
    if card.awaits_approval:
        title = Phrase("It is waiting for an approval. See {command}.", command=code("approvals list"))
        yield CardProblem("awaiting_approval", "warning", title)
    if card.status == "blocked" and now - card.since > STUCK_AFTER_SECONDS:
        yield CardProblem(
            "stuck_in_blocked",
            "warning",
            Phrase("It has been blocked for {hours} h.", hours=(now - card.since) // 3600),
        )
    if card.is_open and card.status != "running" and card.assignee and card.assignee not in dispatch_info.profiles:
        yield CardProblem("unknown_assignee", "error", Phrase("There is no profile named {name}.", name=card.assignee))
    elif card.status in QUEUED and not (card.assignee or dispatch_info.default_assignee):
        yield CardProblem("stranded_in_ready", "warning", Phrase("It is ready, but has no assignee."))
    elif card.status in QUEUED and not dispatch_info.is_dispatched:
        yield CardProblem("stranded_in_ready", "warning", Phrase("It is ready, but no dispatcher is running."))


async def _invented_ids(tx: BoardTx, card_id: str | None) -> dict[str, list[str]]:
    """Return, by card, the ids in its latest summary that belong to no card."""
    rows = await tx.sql.all(_SUMMARIES, tx.board, card_id)
    mentioned = {card: set(re.findall(r"\bt_[0-9a-f]{8}\b", summary)) for card, summary in reversed(rows)}
    existing = set(
        await fetch_column(tx.sql, "SELECT id FROM cards WHERE id = ANY($1)", list(set().union(*mentioned.values())))
    )
    return {card: sorted(ids - existing) for card, ids in mentioned.items() if ids - existing}
