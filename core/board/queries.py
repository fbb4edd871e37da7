"""Reading a board. A member sees the cards of the chat that they ask in."""

from dataclasses import dataclass
from typing import Literal

from core.board import links
from core.board.cards import Card, Json, Status, attempt_json, event_json
from core.board.desk import Desk
from core.storage.portable import Tx, column, first

Selector = Literal[Status, "in_progress", "failed"]
Order = Literal["priority", "priority-desc", "created", "created-desc", "status", "assignee", "title", "updated"]

MOST_COUNTED = 99  # of the finished cards, which grow without end
PAGE = 12
_COLUMNS: tuple[Status, ...] = ("blocked", "running", "ready", "review", "todo", "triage", "scheduled", "done")
_ORDERS: dict[Order, str] = {
    "priority": "priority DESC, seq",
    "priority-desc": "priority, seq",
    "created": "created_at, seq",
    "created-desc": "created_at DESC, seq DESC",
    "status": "status, seq",
    "assignee": "assignee NULLS FIRST, seq",
    "title": "lower(title), seq",
    "updated": "started_at DESC NULLS LAST, seq DESC",
}


class Where:
    """Conditions on `cards`, starting with what the actor may list. Only values come from outside."""

    def __init__(self, desk: Desk, **equal: object) -> None:
        self.values: list[object] = []
        self._conditions: list[str] = []
        if not desk.actor.caller.is_admin:
            self.add("chat != ''")
            equal["chat"] = desk.actor.chat
        elif not desk.actor.direct:
            self.add("NOT (direct AND chat != '')")
        for name, value in {"board": desk.board, **equal}.items():
            if value is not None:
                self.add(f"{name} = {{}}", value)

    def add(self, condition: str, *values: object) -> None:
        places = [f"${len(self.values) + number}" for number in range(1, len(values) + 1)]
        self._conditions.append(condition.format(*places))
        self.values += values

    def __str__(self) -> str:
        return " AND ".join(self._conditions)


async def select(
    desk: Desk,
    /,
    *,
    status: Selector | None = None,
    archived: bool = False,
    order: Order = "priority",
    limit: int | None = None,
    **equal: str | None,
) -> list[Card]:
    stored = {"in_progress": "running", "failed": "blocked"}.get(status or "", status)
    where = Where(desk, status=stored, gave_up=status == "failed" or None, **equal)
    if not (archived or status):
        where.add("status != 'archived'")
    return await desk.cards(f"{where} ORDER BY {_ORDERS[order]}{f' LIMIT {limit:d}' if limit else ''}", *where.values)


async def board_of(desk: Desk, card_id: str) -> str:
    """Ids are unique over all boards. For an unknown one this is the desk's, where it is refused like any other."""
    return await first(desk.tx, "SELECT board FROM cards WHERE id = $1", card_id) or desk.board


async def titles(tx: Tx, card_ids: list[str], *, chat: str | None) -> dict[str, str]:
    """Return the titles of these cards, on any board, by id. With a `chat`, only of the cards that were made there."""
    found = await tx.all("SELECT id, title, chat FROM cards WHERE id = ANY($1)", card_ids)
    return {card_id: title for card_id, title, made_in in found if chat in (None, made_in)}


async def created_in_session(desk: Desk, card_ids: list[str], session: str) -> list[Card]:
    """Return those of the cards that this session created."""
    return await desk.cards("id = ANY($1) AND session_id = $2", card_ids, session)


async def plan_of(desk: Desk, lead: str) -> list[Card]:
    """In the order that they were made, except that a lead that waits for its steps comes after them."""
    sums_up = (
        "id = $1 AND EXISTS (SELECT 1 FROM links JOIN cards AS p ON p.id = parent WHERE child = $1 AND p.plan = $1)"
    )
    return await desk.cards(f"id = $1 OR plan = $1 ORDER BY {sums_up}, seq", lead)


async def runs(desk: Desk, card_id: str) -> list[Json]:
    card = await desk.see(card_id)
    return [
        attempt_json(row) for row in await desk.tx.all("SELECT * FROM attempts WHERE card = $1 ORDER BY id", card.id)
    ]


async def events(desk: Desk, card_id: str, after: int = 0) -> list[Json]:
    card = await desk.see(card_id)
    query = "SELECT * FROM events WHERE card = $1 AND id > $2 ORDER BY id"
    return [event_json(row) for row in await desk.tx.all(query, card.id, after)]


async def news(desk: Desk, /, after: int | None, **equal: str | None) -> tuple[list[Json], int]:
    """The board's events after a cursor (None for now), and the next cursor. Needs a transaction that writes."""
    await desk.tx.freeze("events")
    latest = await first(desk.tx, "SELECT coalesce(max(id), 0) FROM events")
    where = Where(desk, **equal)
    query = f"""
        SELECT *, (SELECT title FROM cards WHERE cards.id = card AND {where}) AS title
        FROM events WHERE id > ${len(where.values) + 1} ORDER BY id
    """
    rows = await desk.tx.all(query, *where.values, latest if after is None else after)
    return [event_json(row) | {"title": row["title"]} for row in rows if row["title"]], latest


@dataclass(frozen=True)
class Detail:
    card: Card
    parents: list[Card]
    children: list[Card]
    comments: list[Json]
    events: list[Json]
    runs: list[Json]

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
        }


async def detail(desk: Desk, card_id: str) -> Detail:
    card = await desk.see(card_id)
    rows = await desk.tx.all("SELECT author, body, created_at FROM comments WHERE card = $1 ORDER BY id", card.id)
    family = await links.parents(desk, card), await links.children(desk, card)
    return Detail(card, *family, [dict(row) for row in rows], await events(desk, card.id), await runs(desk, card.id))


async def tree(desk: Desk, card: Card, *, upwards: bool, most: int = 40) -> list[tuple[int, Card]]:
    """What a card waits for, or what waits for it: depth first, with each one's depth."""
    found: list[tuple[int, Card]] = []
    seen: set[str] = set()
    stack = [(0, card)]
    while stack and len(found) <= most:
        depth, step = stack.pop()
        found.append((depth, step))
        if step.id not in seen and desk.actor.may_see(step):
            seen.add(step.id)
            relatives = await (links.parents if upwards else links.children)(desk, step)
            stack += [(depth + 1, relative) for relative in reversed(relatives)]
    return found[1:]


async def stats(desk: Desk) -> Json:
    where = Where(desk)
    by_status: dict[str, int] = {}
    by_assignee: dict[str, dict[str, int]] = {}
    query = f"SELECT status, assignee, count(*), min(since) FROM cards WHERE {where} AND status != 'archived'"
    rows = await desk.tx.all(f"{query} GROUP BY status, assignee ORDER BY status, assignee", *where.values)
    for status, assignee, count, _ in rows:
        by_status[status] = by_status.get(status, 0) + count
        if assignee:
            by_assignee.setdefault(assignee, {})[status] = count
    age = max((desk.now - since for status, _, _, since in rows if status == "ready"), default=None)
    return {"by_status": by_status, "by_assignee": by_assignee, "oldest_ready_age_seconds": age, "now": desk.now}


@dataclass(frozen=True)
class Overview:
    counts: dict[Status, int]  # `done` stops one past `MOST_COUNTED`
    cards: list[Card]
    page: int
    pages: int


async def overview(desk: Desk, page: int) -> Overview:
    """One page of the columns laid end to end, with what needs a person first."""
    counts: dict[Status, int] = {}
    for status in _COLUMNS:
        where = Where(desk, status=status)
        limit = f" LIMIT {MOST_COUNTED + 1}" if status == "done" else ""
        query = f"SELECT count(*) FROM (SELECT 1 FROM cards WHERE {where}{limit}) AS counted"
        if count := await first(desk.tx, query, *where.values):
            counts[status] = count
    pages = max(1, -(-sum(counts.values()) // PAGE))
    page = min(max(page, 1), pages)
    skip, cards = (page - 1) * PAGE, list[Card]()
    for status, count in counts.items():
        if skip < count and len(cards) < PAGE:
            where = Where(desk, status=status)
            order = "completed_at DESC, seq DESC" if status == "done" else _ORDERS["priority"]
            cards += await desk.cards(
                f"{where} ORDER BY {order} LIMIT {PAGE - len(cards)} OFFSET {skip}", *where.values
            )
        skip = max(0, skip - count)
    return Overview(counts, cards, page, pages)


async def spent(desk: Desk, card_ids: list[str]) -> list[str]:
    """Those that are archived, and that no unfinished card may still want something from."""
    query = """
        SELECT id FROM cards WHERE id = ANY($1) AND status = 'archived' AND NOT EXISTS (
            SELECT 1 FROM links JOIN cards AS c ON c.id = child
            WHERE parent = cards.id AND c.status NOT IN ('done', 'archived')
        )
    """
    return await column(desk.tx, query, card_ids)


async def forget_events(desk: Desk, age: int) -> int:
    """Of finished cards, except those that a chat has yet to be told."""
    query = """
        DELETE FROM events WHERE created_at <= $2
        AND card IN (SELECT id FROM cards WHERE board = $1 AND status IN ('done', 'archived'))
        AND NOT EXISTS (SELECT 1 FROM subscriptions AS s WHERE s.card = events.card AND last_event_id < events.id)
        RETURNING 1
    """
    return len(await desk.tx.all(query, desk.board, desk.now - age))
