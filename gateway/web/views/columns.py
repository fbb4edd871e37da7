"""One page of each of a board's columns, and the search of its cards."""

import re
from collections.abc import Sequence
from typing import Annotated

from core.builtin.commands.kanban.context import BoardContext, board_command
from core.commands.command import Arg, Reply
from core.kanban.cards import creation
from core.kanban.cards.card import Card, Json
from core.kanban.cards.queries import CardFilter
from core.kanban.cards.transaction import BoardTx
from core.kanban.service import BoardService
from core.repos.access import usable_repos
from core.storage.dialect import fetch_column, fetch_value
from gateway.web.views.moves import COLUMNS
from gateway.web.views.summaries import IS_HEADING, summarize

MAX_SEARCH_WORDS = 16
MAX_CARDS_PER_PAGE = 500
MAX_MATCHES_COUNTED = 1000  # in each column, beyond those that were skipped

# As in the index `searched_cards`.
SEARCHED_TEXT = (
    "substr(lower(id || ' ' || coalesce(assignee, '') || ' ' || coalesce(tenant, '') || ' ' || title), 1, 500)"
)


@board_command("columns")
async def columns(
    ctx: BoardContext,
    *,
    search: str = "",
    most: Annotated[int, Arg("cards in each")] = 40,
    skip: Annotated[Sequence[int], Arg("cards to skip, for each column in order")] = (),
) -> Reply:
    """A page of each column, and what the view needs round them."""
    creation.check_range("most", most)
    for each in skip:
        creation.check_range("skip", each, 0)
    boards, words = ctx.services.get(BoardService), search.split()[:MAX_SEARCH_WORDS]
    data = await ctx.board.read(_columns, words, min(most, MAX_CARDS_PER_PAGE), dict(zip(COLUMNS, skip, strict=False)))
    repos = list(usable_repos(ctx.services.profile.settings, ctx.caller, ctx.audience, is_agent=False))
    dispatched = await boards.has_dispatcher()
    return Reply(data=data | {"profiles": await boards.all_profiles(), "repos": repos, "dispatched": dispatched})


async def _columns(tx: BoardTx, words: list[str], limit: int, skips: dict[str, int]) -> Json:
    headings, found = await _open_headings(tx, words), []
    for name in COLUMNS:
        where, skip = _filter(tx, words), skips.get(name, 0)
        # The statuses are literals, because the queue's partial index is used only for a literal condition.
        where.add(f"status IN ({', '.join(map(repr, COLUMNS[name]))})")
        if name == "done" and headings:
            where.add("NOT (seq = ANY({}))", [card.seq for card in headings])
        ahead = headings if name == "waiting" else []
        cards = ahead[skip : skip + limit]
        read = _read_matches if words else _read_page
        rest, count, is_exact = await read(tx, where, name == "done", max(0, skip - len(ahead)), limit - len(cards))
        summaries = await summarize(tx, cards + rest)
        found.append({"name": name, "count": len(ahead) + count, "exact": is_exact, "cards": summaries})
    return {"board": tx.board, "boards": await _boards(tx), "columns": found}


async def _open_headings(tx: BoardTx, words: list[str]) -> list[Card]:
    """Return the swarms' roots that still have open steps. They are stored as done, and shown as waiting."""
    query = (
        "SELECT DISTINCT plan FROM cards WHERE board = $1 AND plan IS NOT NULL AND status NOT IN ('done', 'archived')"
    )
    where = _filter(tx, words, board=None)
    where.add(f"id = ANY({{}}) AND {IS_HEADING}", await fetch_column(tx.sql, query, tx.board))
    return await tx.select_cards(f"{where} ORDER BY seq", *where.values)


async def _read_page(
    tx: BoardTx, where: CardFilter, is_done: bool, skip: int, limit: int
) -> tuple[list[Card], int, bool]:
    """Return a page of a column, the column's size, and whether that size is exact."""
    order = "completed_at DESC, seq DESC" if is_done else "priority DESC, seq"
    query = f"SELECT seq FROM cards WHERE {where} ORDER BY {order} LIMIT {limit:d} OFFSET {skip:d}"
    cards = await _load(tx, await fetch_column(tx.sql, query, *where.values))
    return cards, await fetch_value(tx.sql, f"SELECT count(*) FROM cards WHERE {where}", *where.values), True


async def _read_matches(
    tx: BoardTx, where: CardFilter, is_done: bool, skip: int, limit: int
) -> tuple[list[Card], int, bool]:
    """Like `_read_page`, in one pass over the search index."""
    # `+ 0` keeps the planner from the queue's index, which is in this order but lacks the text.
    order = "completed_at DESC, seq DESC" if is_done else "priority + 0 DESC, seq"
    most = skip + MAX_MATCHES_COUNTED
    query = f"SELECT seq FROM cards WHERE {where} ORDER BY {order} LIMIT {most + 1:d}"
    matches = await fetch_column(tx.sql, query, *where.values)
    return await _load(tx, matches[skip : skip + limit]), min(len(matches), most), len(matches) <= most


async def _load(tx: BoardTx, seqs: list[int]) -> list[Card]:
    cards = {card.seq: card for card in await tx.select_cards("seq = ANY($1)", seqs)}
    return [cards[seq] for seq in seqs]


def _filter(tx: BoardTx, words: list[str], **equal: object) -> CardFilter:
    """Match the cards that have every word, in any order."""
    where = CardFilter(tx, **equal)
    for word in words:
        literal = re.sub(r"[!%_]", r"!\g<0>", word)
        # SQL's `lower` may handle only ASCII, so other text is searched for in each common capitalisation.
        variants = (literal, literal.lower(), literal.capitalize(), literal.title(), literal.upper())
        cases = [literal] if word.isascii() else list(dict.fromkeys(variants))
        conditions = " OR ".join(f"{SEARCHED_TEXT} LIKE lower({{}}) ESCAPE '!'" for _ in cases)
        where.add(f"({conditions})", *(f"%{each}%" for each in cases))
    return where


async def _boards(tx: BoardTx) -> dict[str, str]:
    """Return the boards' names by slug. A member gets this one, and those on which they can see a card."""
    found = {}
    for slug, name in await tx.sql.all("SELECT slug, name FROM boards WHERE NOT archived ORDER BY slug"):
        where = CardFilter(tx, board=slug)
        is_known = tx.actor.sees_every_card or slug == tx.board
        if is_known or await tx.sql.all(f"SELECT 1 FROM cards WHERE {where} LIMIT 1", *where.values):
            found[slug] = name
    return found
