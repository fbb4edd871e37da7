"""Makes `/stop` reach the cards that coding agents are working on, on any machine."""

from dataclasses import replace

from core.base.errors import ConfigError
from core.kanban.cards import rules, subscriptions
from core.kanban.cards.reasons import EndReason
from core.kanban.cards.transaction import Actor, Board, BoardTx
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.platforms.types import Address, Caller
from core.services import Services

_WITH_CODING_AGENTS = "id IN (SELECT card FROM attempts WHERE ended_at IS NULL AND by_coding_agent) AND owner = $1"


async def stop_cards(services: Services, caller: Caller, at: Address) -> bool:
    """Block the caller's cards that this chat follows and that a coding agent is working on. False if there are none.

    Their dispatchers then end their workers. A card that was only taken from its worker would start again at once.
    """
    try:
        board = Board(services.get(BoardService).store, DEFAULT_BOARD, Actor.in_chat(caller, at))
    except ConfigError:  # the board is off
        return False
    cards = await board.read(BoardTx.select_cards, _WITH_CODING_AGENTS, caller.id) if board.store.exists else []
    stopped = [await replace(board, slug=card.board).write(_block_if_followed, card.id, at) for card in cards]
    return any(stopped)


async def _block_if_followed(tx: BoardTx, card_id: str, at: Address) -> bool:
    for card in await tx.select_cards("id = $1 AND status = 'running' FOR UPDATE", card_id):
        # A channel's live message may have a thread under it, and `/stop` in a channel also reaches its threads.
        is_followed = any(
            (each.platform, each.chat) == (at.platform, at.chat)
            and (each.thread == at.thread or not (each.thread and at.thread))
            for each in await subscriptions.subscribers_of(tx, card)
        )
        if is_followed and tx.actor.may_see(card):
            await tx.update(card, block_cause=None)  # a second stop must not count as a loop
            await rules.block(tx, card.id, EndReason.STOPPED.stored)
            return True
    return False
