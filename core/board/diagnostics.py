"""Signs that a card will not get done without help."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from core.board.cards import QUEUED, Card, Json
from core.board.desk import Desk
from core.board.reasons import worded
from core.storage.portable import column
from core.text import Phrase, Text, plain

Severity = Literal["warning", "error", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
LONG_BLOCK = 86400
_SUMMARIES = """
    SELECT card, summary FROM attempts JOIN cards ON cards.id = card
    WHERE board = $1 AND card = coalesce($2, card) AND status != 'archived' AND summary IS NOT NULL
    ORDER BY attempts.id DESC LIMIT 500
"""


@dataclass(frozen=True)
class Staffing:
    profiles: Collection[str]
    default_assignee: str
    is_dispatched: bool


@dataclass(frozen=True)
class Sign:
    kind: str
    severity: Severity
    title: Text

    def json(self) -> Json:
        return {"kind": self.kind, "severity": self.severity, "title": plain(self.title)}


async def examine(
    desk: Desk, staffing: Staffing, least: Severity, card_id: str | None
) -> list[tuple[Card, list[Sign]]]:
    """The worst first."""
    invented = await _invented_ids(desk, card_id)
    where = "board = $1 AND (status NOT IN ('done', 'archived') OR id = ANY($2)) ORDER BY seq"
    found = []
    for card in [await desk.see(card_id)] if card_id else await desk.cards(where, desk.board, list(invented)):
        signs = list(_signs(card, staffing, desk.now))
        if ids := invented.get(card.id):
            signs.append(
                Sign(
                    "invented_task_ids",
                    "warning",
                    Phrase("Its summary names cards that do not exist: {ids}", ids=", ".join(ids)),
                )
            )
        signs = [sign for sign in signs if SEVERITIES.index(sign.severity) >= SEVERITIES.index(least)]
        if signs and desk.actor.may_see(card):
            found.append((card, signs))
    return sorted(found, key=lambda pair: -max(SEVERITIES.index(sign.severity) for sign in pair[1]))


def _signs(card: Card, staffing: Staffing, now: int) -> Iterator[Sign]:
    if card.gave_up or max(card.failures, card.violations) > 1:
        title = Phrase(
            "It failed {count} times: {cause}",
            count=max(card.failures, card.violations),
            cause=worded(card.reason or "-"),
        )
        yield Sign("repeated_failures", "critical" if card.gave_up else "error", title)
    if card.status == "blocked" and now - card.since > LONG_BLOCK:
        yield Sign(
            "stuck_in_blocked",
            "warning",
            Phrase("It has been blocked for {hours} h.", hours=(now - card.since) // 3600),
        )
    if card.is_open and card.status != "running" and card.assignee and card.assignee not in staffing.profiles:
        yield Sign("unknown_assignee", "error", Phrase("There is no profile named {name}.", name=card.assignee))
    elif card.status in QUEUED and not (card.assignee or staffing.default_assignee):
        yield Sign("stranded_in_ready", "warning", Phrase("It is ready, but has no assignee."))
    elif card.status in QUEUED and not staffing.is_dispatched:
        yield Sign("stranded_in_ready", "warning", Phrase("It is ready, but no dispatcher is running."))


async def _invented_ids(desk: Desk, card_id: str | None) -> dict[str, list[str]]:
    rows = await desk.tx.all(_SUMMARIES, desk.board, card_id)
    named = {card: set(re.findall(r"\bt_[0-9a-f]{8}\b", summary)) for card, summary in reversed(rows)}
    real = set(await column(desk.tx, "SELECT id FROM cards WHERE id = ANY($1)", list(set().union(*named.values()))))
    return {card: sorted(ids - real) for card, ids in named.items() if ids - real}
