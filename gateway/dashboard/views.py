"""What the page shows of a board. However large the board is, each answer is small."""

import re
from dataclasses import asdict, dataclass
from typing import Annotated

from core.board import attachments, drafts, queries
from core.board.cards import Card, Json, Status
from core.board.desk import Board, Desk
from core.board.queries import Where
from core.board.service import BoardService
from core.commands.command import Arg, Reply
from core.commands.families.kanban.context import BoardContext, CardId, board_command
from core.refusal import Refusal
from core.services import Services
from core.storage.portable import first
from core.text import excerpt

MOST_IN_A_COLUMN = 500
MOST_DRAWN = 60  # cards in a graph
MOST_REMEMBERED = 200  # of a card's comments, events and runs

COLUMNS: dict[str, tuple[Status, ...]] = {
    "triage": ("triage",),
    "waiting": ("todo", "scheduled"),
    "ready": ("ready", "review"),
    "running": ("running",),
    "blocked": ("blocked",),
    "done": ("done",),
}


@dataclass(frozen=True)
class Move:
    """A button to offer. The command's own rules still decide."""

    command: str
    to: str | None  # the column where dropping a card means this
    statuses: tuple[Status, ...]


_OPEN: tuple[Status, ...] = ("triage", "todo", "scheduled", "ready", "review", "running", "blocked")
MOVES = (
    Move("promote", "ready", ("triage", "todo")),
    Move("unblock", "ready", ("blocked", "scheduled")),
    Move("complete", "done", ("ready", "review", "running", "blocked")),
    Move("reclaim", "ready", ("running",)),
    Move("block", "blocked", ("ready", "review", "running")),
    Move("schedule", "waiting", ("todo", "ready", "review", "running", "blocked")),
    Move("cancel", None, _OPEN),  # `archive` would start the cards that wait for it
    Move("archive", None, ("done",)),
)


@board_command("columns")
async def columns(ctx: BoardContext, *, search: str = "", most: Annotated[int, Arg("cards in each")] = 40) -> Reply:
    """The head of each column, and what the page needs round them."""
    drafts.check_range("most", most)
    boards = ctx.services.get(BoardService)
    data = await ctx.board.read(_columns, search.strip(), min(most, MOST_IN_A_COLUMN))
    return Reply(data=data | {"profiles": await boards.roster(), "dispatched": await boards.is_dispatched()})


@board_command("card")
async def card(ctx: BoardContext, card: CardId) -> Reply:
    """`kanban show`, with the card's files and its place in a graph."""
    return Reply(data=await ctx.board.read(_card, card))


@board_command("dispatchers")
async def dispatchers(ctx: BoardContext) -> Reply:
    """`kanban status`, without the counting of every card."""
    return Reply(data=await ctx.services.get(BoardService).dispatchers())


async def attachment(services: Services, board: str, card_id: str, number: int) -> bytes:
    async def read(desk: Desk) -> bytes:
        for each in await attachments.listed(desk, card_id):
            if each.id == number:
                return await attachments.content_of(desk, each)
        raise Refusal("There is no attachment {number}.", number=number)

    return await Board(services.get(BoardService).store, board).read(read)


async def _columns(desk: Desk, search: str, most: int) -> Json:
    boards = await desk.tx.all("SELECT slug, name FROM boards WHERE NOT archived ORDER BY slug")
    found = [await _column(desk, name, search, most) for name in COLUMNS]
    return {"board": desk.board, "boards": dict(map(tuple, boards)), "columns": found}


async def _column(desk: Desk, name: str, search: str, most: int) -> Json:
    where = _matching(desk, search)
    # Spelled out, since the queue's index is chosen only for its own literal condition.
    where.add(f"status IN ({', '.join(map(repr, COLUMNS[name]))})")
    order = "completed_at DESC, seq DESC" if name == "done" else "priority DESC, seq"
    cards = await desk.cards(f"{where} ORDER BY {order} LIMIT {most:d}", *where.values)
    count = len(cards)
    if count == most:  # otherwise a search has read the whole column already
        count = await first(desk.tx, f"SELECT count(*) FROM cards WHERE {where}", *where.values)
    return {"name": name, "count": count, "cards": list(map(_face, cards))}


def _matching(desk: Desk, search: str) -> Where:
    where = Where(desk)
    if search:
        text = "lower(id || ' ' || title || ' ' || coalesce(assignee, '') || ' ' || coalesce(tenant, ''))"
        literal = re.sub(r"[!%_]", r"!\g<0>", search)
        # SQL's `lower` may know only ASCII, so other letters are tried in each usual case.
        usual = (literal, literal.lower(), literal.capitalize(), literal.title(), literal.upper())
        cases = [literal] if search.isascii() else list(dict.fromkeys(usual))
        tests = " OR ".join(f"{text} LIKE lower({{}}) ESCAPE '!'" for _ in cases)
        where.add(f"({tests})", *(f"%{each}%" for each in cases))
    return where


async def _card(desk: Desk, card_id: str) -> Json:
    detail = await queries.detail(desk, card_id)
    whole = detail.json()
    return {
        "task": whole["task"] | _face(detail.card) | {"title": detail.card.title, "reason": detail.card.reason},
        "latest_summary": detail.latest_summary,
        **{key: whole[key][-MOST_REMEMBERED:] for key in ("comments", "events", "runs")},
        "files": [asdict(each) for each in await attachments.of(desk, [detail.card.id])],
        "graph": await _graph(desk, detail.card),
    }


async def _graph(desk: Desk, card: Card) -> Json:
    """Its swarm or plan, and whatever else it waits for or holds up."""
    related = [card, *await queries.plan_of(desk, card.lead)]
    for upwards in (True, False):
        related += [step for _, step in await queries.tree(desk, card, upwards=upwards)]
    distinct = list({each.id: each for each in related}.values())
    drawn = sorted(distinct[:MOST_DRAWN], key=lambda each: each.seq)
    query = "SELECT parent, child FROM links WHERE child = ANY($1) AND parent = ANY($1) ORDER BY parent, child"
    links = await desk.tx.all(query, [each.id for each in drawn])
    return {"cards": list(map(_face, drawn)), "links": list(map(list, links)), "whole": len(drawn) == len(distinct)}


def _face(card: Card) -> Json:
    return {
        "id": card.id,
        "title": excerpt(card.title, 200),
        "status": card.status,
        "assignee": card.assignee,
        "tenant": card.tenant,
        "priority": card.priority,
        "since": card.since or card.created_at,
        "reason": excerpt(card.reason, 200) if card.reason else None,
        "in_plan": card.plan is not None,
        "moves": {move.command: move.to for move in MOVES if card.status in move.statuses},
    }
