"""Queries on a board. Lists hold only the cards that the actor may see."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from core.kanban.cards import links, pull_requests
from core.kanban.cards.card import Card, Json, Status, attempt_json, event_json
from core.kanban.cards.pull_requests import PullRequest
from core.kanban.cards.transaction import BoardTx
from core.platforms.audience import Audience
from core.storage.dialect import fetch_column, fetch_value

StatusFilter = Literal[Status, "in_progress", "failed"]
SortOrder = Literal["priority", "priority-desc", "created", "created-desc", "status", "assignee", "title", "updated"]

MAX_DONE_COUNT = 99  # finished cards are counted only up to this, because their number grows without limit
PAGE_SIZE = 12
_COLUMNS: tuple[Status, ...] = ("blocked", "running", "ready", "review", "todo", "triage", "scheduled", "done")
_ORDERS: dict[SortOrder, str] = {
    "priority": "priority DESC, seq",
    "priority-desc": "priority, seq",
    "created": "created_at, seq",
    "created-desc": "created_at DESC, seq DESC",
    "status": "status, seq",
    "assignee": "assignee NULLS FIRST, seq",
    "title": "lower(title), seq",
    "updated": "started_at DESC NULLS LAST, seq DESC",
}
# A member sees few of a large board's cards. In this form the planner looks those up, and does not read the board.
_OF_A_MEMBER = """seq IN (
    SELECT seq FROM cards WHERE board = {0} AND audience = ANY({1})
    UNION SELECT seq FROM cards WHERE board = {0} AND owner = {2}
)"""


class CardFilter:
    """Builds a WHERE clause on `cards`, starting with what the actor may list.

    Conditions and column names must come from the code. Only values may come from users.
    """

    def __init__(self, tx: BoardTx, **equal: object) -> None:
        self.values: list[object] = []
        self._conditions: list[str] = []
        actor, equal = tx.actor, {"board": tx.board, **equal}
        if not actor.sees_every_card:  # as `Actor.may_see`
            readable = [audience.key for audience in actor.audience.readable]
            if not actor.audience.is_person:
                self.add("audience = ANY({})", readable)
            elif actor.caller.is_admin or equal["board"] is None:
                self.add("(audience = ANY({}) OR owner = {})", readable, actor.caller.id)
            else:
                self.add(_OF_A_MEMBER, equal.pop("board"), readable, actor.caller.id)
        for name, value in equal.items():
            if value is not None:
                self.add(f"{name} = {{}}", value)

    def add(self, condition: str, *values: object) -> None:
        """Add a condition, with `{}` in place of each value."""
        placeholders = [f"${len(self.values) + number}" for number in range(1, len(values) + 1)]
        self._conditions.append(condition.format(*placeholders))
        self.values += values

    def __str__(self) -> str:
        return " AND ".join(self._conditions)


async def select(
    tx: BoardTx,
    /,
    *,
    status: StatusFilter | None = None,
    archived: bool = False,
    order: SortOrder = "priority",
    limit: int | None = None,
    **equal: str | None,
) -> list[Card]:
    """List cards. Each keyword in `equal` names a column and its value, and is ignored if the value is None."""
    stored = {"in_progress": "running", "failed": "blocked"}.get(status or "", status)
    where = CardFilter(tx, status=stored, gave_up=True if status == "failed" else None, **equal)
    if not (archived or status):
        where.add("status != 'archived'")
    limit_clause = f" LIMIT {limit:d}" if limit else ""
    return await tx.select_cards(f"{where} ORDER BY {_ORDERS[order]}{limit_clause}", *where.values)


async def board_of(tx: BoardTx, card_id: str) -> str:
    """Return the slug of the board that has this card.

    Ids are unique over all boards. For an unknown id it returns the transaction's board, where looking the card up
    gives the usual error.
    """
    return await fetch_value(tx.sql, "SELECT board FROM cards WHERE id = $1", card_id) or tx.board


async def titles(tx: BoardTx, card_ids: list[str]) -> dict[str, str]:
    """Return the titles of those of the cards, on any board, that the actor may see."""
    return {card.id: card.title for card in await tx.select_cards("id = ANY($1)", card_ids) if tx.actor.may_see(card)}


async def count_more_in_private(tx: BoardTx) -> int:
    """Count the open cards that the actor cannot list here, but could in private."""
    if tx.actor.audience.is_person:
        return 0
    where = CardFilter(replace(tx, actor=replace(tx.actor, audience=Audience.person(tx.actor.caller.id))))
    where.add("NOT (audience = ANY({}))", [audience.key for audience in tx.actor.audience.readable])
    where.add("status NOT IN ('done', 'archived')")
    count: int = await fetch_value(tx.sql, f"SELECT count(*) FROM cards WHERE {where}", *where.values)
    return count


async def waiting_for_actor(tx: BoardTx, limit: int) -> tuple[list[Card], int]:
    """Return the newest cards, on any board, that wait for a person and that the actor may change, and their number."""
    where = CardFilter(tx, board=None, owner=None if tx.actor.caller.is_admin else tx.actor.caller.id)
    where.add("(status = 'blocked' OR (status = 'triage' AND held))")  # as `rules.waits_for_a_person`
    where.add("NOT EXISTS (SELECT 1 FROM boards WHERE slug = board AND archived)")
    cards = await tx.select_cards(f"{where} ORDER BY since DESC LIMIT {limit:d}", *where.values)
    return cards, await fetch_value(tx.sql, f"SELECT count(*) FROM cards WHERE {where}", *where.values)


async def created_in_session(tx: BoardTx, card_ids: list[str], session: str) -> list[Card]:
    """Return those of the cards that this session created."""
    return await tx.select_cards("id = ANY($1) AND session_id = $2", card_ids, session)


async def owned_by(tx: BoardTx, owner: str) -> list[Card]:
    """Return one person's cards, on every board."""
    return await tx.select_cards("owner = $1", owner)


async def plan_of(tx: BoardTx, lead: str) -> list[Card]:
    """Return the cards of a plan in order of creation. A lead card that waits for its steps comes last."""
    lead_waits_for_steps = (
        "id = $1 AND EXISTS (SELECT 1 FROM links JOIN cards AS p ON p.id = parent WHERE child = $1 AND p.plan = $1)"
    )
    return await tx.select_cards(f"id = $1 OR plan = $1 ORDER BY {lead_waits_for_steps}, seq", lead)


async def runs(tx: BoardTx, card_id: str) -> list[Json]:
    """Return the attempts at a card, oldest first. Commands and JSON call them runs."""
    card = await tx.get(card_id)
    return [
        attempt_json(row) for row in await tx.sql.all("SELECT * FROM attempts WHERE card = $1 ORDER BY id", card.id)
    ]


async def events(tx: BoardTx, card_id: str, after: int = 0) -> list[Json]:
    card = await tx.get(card_id)
    query = "SELECT * FROM events WHERE card = $1 AND id > $2 ORDER BY id"
    return [event_json(row) for row in await tx.sql.all(query, card.id, after)]


async def events_since(tx: BoardTx, /, after: int | None, **equal: str | None) -> tuple[list[Json], int]:
    """Return the board's events after the cursor `after`, and the next cursor.

    With None it starts from now. It locks a table, so it needs a write transaction.
    """
    await tx.sql.lock_table("events")
    latest = await fetch_value(tx.sql, "SELECT coalesce(max(id), 0) FROM events")
    where = CardFilter(tx, **equal)
    query = f"""
        SELECT *, (SELECT title FROM cards WHERE cards.id = card AND {where}) AS title
        FROM events WHERE id > ${len(where.values) + 1} ORDER BY id
    """
    rows = await tx.sql.all(query, *where.values, latest if after is None else after)
    return [event_json(row) | {"title": row["title"]} for row in rows if row["title"]], latest


@dataclass(frozen=True)
class CardDetail:
    """A card with its links and its history."""

    card: Card
    parents: list[Card]
    children: list[Card]
    comments: list[Json]
    events: list[Json]
    runs: list[Json]
    pull_request: PullRequest | None

    @property
    def latest_summary(self) -> str | None:
        return next((run["summary"] for run in reversed(self.runs) if run["summary"]), None)

    def json(self) -> Json:
        return {
            "task": self.card.json(),
            "latest_summary": self.latest_summary,
            "parents": sorted(card.id for card in self.parents),
            "children": sorted(card.id for card in self.children),
            "comments": self.comments,
            "events": self.events,
            "runs": self.runs,
            "pull_request": self.pull_request.json(self.card.repo) if self.pull_request else None,
        }


async def detail(tx: BoardTx, card_id: str) -> CardDetail:
    card = await tx.get(card_id)
    rows = await tx.sql.all("SELECT author, body, created_at FROM comments WHERE card = $1 ORDER BY id", card.id)
    family = await links.parents(tx, card), await links.children(tx, card)
    history = [dict(row) for row in rows], await events(tx, card.id), await runs(tx, card.id)
    return CardDetail(card, *family, *history, await pull_requests.get(tx, card))


async def tree(tx: BoardTx, card: Card, *, upwards: bool, limit: int = 40) -> list[tuple[int, Card]]:
    """Return the cards that a card waits for (`upwards`) or that wait for it, depth first, each with its depth."""
    found: list[tuple[int, Card]] = []
    seen: set[str] = set()
    stack = [(0, card)]
    while stack and len(found) <= limit:
        depth, step = stack.pop()
        found.append((depth, step))
        if step.id not in seen and tx.actor.may_see(step):
            seen.add(step.id)
            relatives = await (links.parents if upwards else links.children)(tx, step)
            stack += [(depth + 1, relative) for relative in reversed(relatives)]
    return found[1:]


async def stats(tx: BoardTx) -> Json:
    where = CardFilter(tx)
    by_status: dict[str, int] = {}
    by_assignee: dict[str, dict[str, int]] = {}
    query = f"SELECT status, assignee, count(*), min(since) FROM cards WHERE {where} AND status != 'archived'"
    rows = await tx.sql.all(f"{query} GROUP BY status, assignee ORDER BY status, assignee", *where.values)
    for status, assignee, count, _ in rows:
        by_status[status] = by_status.get(status, 0) + count
        if assignee:
            by_assignee.setdefault(assignee, {})[status] = count
    age = max((tx.now - since for status, _, _, since in rows if status == "ready"), default=None)
    return {"by_status": by_status, "by_assignee": by_assignee, "oldest_ready_age_seconds": age, "now": tx.now}


class Overview(NamedTuple):
    """One page of a board, with the number of cards in each status."""

    counts: dict[Status, int]  # the count of `done` stops at `MAX_DONE_COUNT` + 1
    cards: list[Card]
    page: int
    pages: int


async def overview(tx: BoardTx, page: int) -> Overview:
    """Return one page of the board's cards, ordered by column. Those that need a person come first."""
    counts: dict[Status, int] = {}
    for status in _COLUMNS:
        where = CardFilter(tx, status=status)
        limit = f" LIMIT {MAX_DONE_COUNT + 1}" if status == "done" else ""
        query = f"SELECT count(*) FROM (SELECT 1 FROM cards WHERE {where}{limit}) AS counted"
        if count := await fetch_value(tx.sql, query, *where.values):
            counts[status] = count
    pages = max(1, math.ceil(sum(counts.values()) / PAGE_SIZE))
    page = min(max(page, 1), pages)
    skip, cards = (page - 1) * PAGE_SIZE, list[Card]()
    for status, count in counts.items():
        if skip < count and len(cards) < PAGE_SIZE:
            where = CardFilter(tx, status=status)
            order = "completed_at DESC, seq DESC" if status == "done" else _ORDERS["priority"]
            cards += await tx.select_cards(
                f"{where} ORDER BY {order} LIMIT {PAGE_SIZE - len(cards)} OFFSET {skip}", *where.values
            )
        skip = max(0, skip - count)
    return Overview(counts, cards, page, pages)


async def unneeded_cards(tx: BoardTx, card_ids: list[str]) -> list[str]:
    """Return the ids, among these, of the archived cards that have no unfinished child."""
    query = """
        SELECT id FROM cards WHERE id = ANY($1) AND status = 'archived' AND NOT EXISTS (
            SELECT 1 FROM links JOIN cards AS c ON c.id = child
            WHERE parent = cards.id AND c.status NOT IN ('done', 'archived')
        )
    """
    return await fetch_column(tx.sql, query, card_ids)


async def delete_old_events(tx: BoardTx, age: int) -> int:
    """Delete finished cards' events older than `age` seconds, except those not yet relayed to a chat."""
    query = """
        DELETE FROM events WHERE created_at <= $2
        AND card IN (SELECT id FROM cards WHERE board = $1 AND status IN ('done', 'archived'))
        AND NOT EXISTS (SELECT 1 FROM subscriptions AS s WHERE s.card = events.card AND last_event_id < events.id)
        RETURNING 1
    """
    return len(await tx.sql.all(query, tx.board, tx.now - age))
