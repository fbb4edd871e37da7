"""One card's panel: its details, its graph and its files."""

from dataclasses import asdict

from core.base.errors import UserError
from core.builtin.commands.kanban.context import BoardContext, CardId, actor_of, board_command
from core.commands.command import CommandContext, Reply
from core.kanban.cards import attachments, queries
from core.kanban.cards.card import Card, Json
from core.kanban.cards.transaction import Board, BoardTx
from core.kanban.service import BoardService
from gateway.web.views.summaries import summarize

MAX_GRAPH_CARDS = 60
MAX_HISTORY_ITEMS = 200  # of a card's comments, events and runs


@board_command("card")
async def card(ctx: BoardContext, card: CardId) -> Reply:
    """`kanban show`, with the card's files and its place in a graph."""
    return Reply(data=await ctx.board.read(_card, card))


async def attachment(ctx: CommandContext, board: str, card_id: str, number: int) -> bytes:
    async def read(tx: BoardTx) -> bytes:
        for each in await attachments.list_attachments(tx, card_id):
            if each.id == number:
                return await attachments.read_content(tx, each)
        raise UserError("There is no attachment {number}.", number=number)

    return await Board(ctx.services.get(BoardService).store, board, actor_of(ctx)).read(read)


async def _card(tx: BoardTx, card_id: str) -> Json:
    detail = await queries.detail(tx, card_id)
    card, data = detail.card, detail.json()
    (summary,) = await summarize(tx, [card])
    return data | {
        "task": data["task"] | summary | {"title": card.title, "reason": card.reason},
        "waits_for": [parent.id for parent in detail.parents if parent.is_open],
        **{key: data[key][-MAX_HISTORY_ITEMS:] for key in ("comments", "events", "runs")},
        "files": [asdict(each) for each in await attachments.for_cards(tx, [card.id])],
        "graph": await _graph(tx, card),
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
    summaries = zip(shown, await summarize(tx, shown), strict=True)
    return {
        # As in `kanban show`, someone else's card is named only by its id and status.
        "cards": [
            full if tx.actor.may_see(each) else {"id": each.id, "status": each.status} for each, full in summaries
        ],
        "links": list(map(list, links)),
        "whole": len(shown) == len(distinct),
    }
