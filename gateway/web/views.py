"""The board data that the dashboard shows. Each response has a size limit, however large the board is."""

import re
from dataclasses import asdict, dataclass
from typing import Annotated

from core.base.errors import UserError
from core.base.text import truncate_line
from core.builtin.commands.kanban.context import BoardContext, CardId, actor_of, board_command
from core.commands.command import Arg, CommandContext, Reply
from core.kanban.cards import attachments, creation, queries
from core.kanban.cards.card import Card, Json, Status
from core.kanban.cards.queries import CardFilter
from core.kanban.cards.transaction import Board, BoardTx
from core.kanban.service import BoardService
from core.storage.dialect import fetch_value

MAX_SEARCH_WORDS = 16
MAX_CARDS_PER_COLUMN = 500
MAX_GRAPH_CARDS = 60
MAX_HISTORY_ITEMS = 200  # of a card's comments, events and runs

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
    CardMove("cancel", None, _OPEN),  # `archive` would start the cards that wait for it
    CardMove("archive", None, ("done",)),
)


@board_command("columns")
async def columns(ctx: BoardContext, *, search: str = "", most: Annotated[int, Arg("cards in each")] = 40) -> Reply:
    """The head of each column, and what the page needs round them."""
    creation.check_range("most", most)
    boards = ctx.services.get(BoardService)
    data = await ctx.board.read(_columns, search.strip(), min(most, MAX_CARDS_PER_COLUMN))
    return Reply(data=data | {"profiles": await boards.all_profiles(), "dispatched": await boards.has_dispatcher()})


@board_command("card")
async def card(ctx: BoardContext, card: CardId) -> Reply:
    """`kanban show`, with the card's files and its place in a graph."""
    return Reply(data=await ctx.board.read(_card, card))


@board_command("dispatchers")
async def dispatchers(ctx: BoardContext) -> Reply:
    """`kanban status`, without the counting of every card."""
    return Reply(data=await ctx.services.get(BoardService).dispatchers())


async def attachment(ctx: CommandContext, board: str, card_id: str, number: int) -> bytes:
    async def read(tx: BoardTx) -> bytes:
        for each in await attachments.list_attachments(tx, card_id):
            if each.id == number:
                return await attachments.read_content(tx, each)
        raise UserError("There is no attachment {number}.", number=number)

    return await Board(ctx.services.get(BoardService).store, board, actor_of(ctx)).read(read)


async def _columns(tx: BoardTx, search: str, limit: int) -> Json:
    boards = await tx.sql.all("SELECT slug, name FROM boards WHERE NOT archived ORDER BY slug")
    found = [await _column(tx, name, search, limit) for name in COLUMNS]
    return {"board": tx.board, "boards": dict(map(tuple, boards)), "columns": found}


async def _column(tx: BoardTx, name: str, search: str, limit: int) -> Json:
    where = _search_filter(tx, search)
    # The statuses are literals, because the queue's partial index is used only for a literal condition.
    where.add(f"status IN ({', '.join(map(repr, COLUMNS[name]))})")
    order = "completed_at DESC, seq DESC" if name == "done" else "priority DESC, seq"
    cards = await tx.select_cards(f"{where} ORDER BY {order} LIMIT {limit:d}", *where.values)
    count = len(cards)
    if count == limit:  # with fewer, the query has already read the whole column
        count = await fetch_value(tx.sql, f"SELECT count(*) FROM cards WHERE {where}", *where.values)
    return {"name": name, "count": count, "cards": list(map(_card_summary, cards))}


def _search_filter(tx: BoardTx, search: str) -> CardFilter:
    """Match the cards that have every word of the search, in any order."""
    where = CardFilter(tx)
    for word in search.split()[:MAX_SEARCH_WORDS]:
        text = "lower(id || ' ' || title || ' ' || coalesce(assignee, '') || ' ' || coalesce(tenant, ''))"
        literal = re.sub(r"[!%_]", r"!\g<0>", word)
        # SQL's `lower` may handle only ASCII, so other text is searched for in each common capitalisation.
        variants = (literal, literal.lower(), literal.capitalize(), literal.title(), literal.upper())
        cases = [literal] if word.isascii() else list(dict.fromkeys(variants))
        conditions = " OR ".join(f"{text} LIKE lower({{}}) ESCAPE '!'" for _ in cases)
        where.add(f"({conditions})", *(f"%{each}%" for each in cases))
    return where


async def _card(tx: BoardTx, card_id: str) -> Json:
    detail = await queries.detail(tx, card_id)
    data = detail.json()
    return {
        "task": data["task"] | _card_summary(detail.card) | {"title": detail.card.title, "reason": detail.card.reason},
        "latest_summary": detail.latest_summary,
        **{key: data[key][-MAX_HISTORY_ITEMS:] for key in ("comments", "events", "runs")},
        "files": [asdict(each) for each in await attachments.for_cards(tx, [detail.card.id])],
        "graph": await _graph(tx, detail.card),
    }


async def _graph(tx: BoardTx, card: Card) -> Json:
    """Return the cards and links to draw for a card: its plan, what it waits for and what waits for it."""
    related = [card, *await queries.plan_of(tx, card.plan_id)]
    for upwards in (True, False):
        related += [step for _, step in await queries.tree(tx, card, upwards=upwards)]
    distinct = list({each.id: each for each in related}.values())
    shown = sorted(distinct[:MAX_GRAPH_CARDS], key=lambda each: each.seq)
    query = "SELECT parent, child FROM links WHERE child = ANY($1) AND parent = ANY($1) ORDER BY parent, child"
    links = await tx.sql.all(query, [each.id for each in shown])
    return {
        "cards": list(map(_card_summary, shown)),
        "links": list(map(list, links)),
        "whole": len(shown) == len(distinct),
    }


def _card_summary(card: Card) -> Json:
    return {
        "id": card.id,
        "title": truncate_line(card.title, 200),
        "status": card.status,
        "assignee": card.assignee,
        "tenant": card.tenant,
        "priority": card.priority,
        "since": card.since or card.created_at,
        "reason": truncate_line(card.reason, 200) if card.reason else None,
        "in_plan": card.plan is not None,
        "moves": {move.command: move.to for move in MOVES if card.status in move.statuses},
    }
