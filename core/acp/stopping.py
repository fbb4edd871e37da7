"""Makes `/stop` reach the cards that coding agents are working on."""

import contextlib
from functools import partial

from core.base.errors import UserError
from core.kanban.cards import rules, subscriptions
from core.kanban.cards.reasons import EndReason
from core.kanban.cards.transaction import Actor, Board, BoardTx
from core.kanban.service import BoardService
from core.platforms.types import Address, Caller
from core.runs import rows
from core.services import Services
from core.storage.sqlite import Tx


async def stop_cards(services: Services, caller: Caller, at: Address) -> bool:
    """Block the caller's cards that this chat follows and that a coding agent is working on. False if there are none.

    The dispatcher then ends their workers. A card that was only taken from its worker would start again at once.
    """
    stopped = []
    for slug, card in await services.db.read(partial(_list_cards, services, caller=caller)):
        board = Board(services.get(BoardService).store, slug, Actor.in_chat(caller, at))
        stopped.append(await board.write(_block_if_followed, card, at))
    return any(stopped)


def _list_cards(services: Services, tx: Tx, caller: Caller) -> list[tuple[str, str]]:
    found = []
    for row in tx.all("SELECT board, card, runs.* FROM card_workers JOIN runs ON id = run WHERE state != 'ended'"):
        spec = rows.from_row(row).spec
        with contextlib.suppress(UserError):  # its profile has been deleted
            if spec.caller.id == caller.id and services.profiles.get(spec.profile).settings.acp_command:
                found.append((row["board"], row["card"]))
    return found


async def _block_if_followed(tx: BoardTx, card_id: str, at: Address) -> bool:
    for card in await tx.select_cards("id = $1 AND status = 'running' FOR UPDATE", card_id):
        # A channel's live message may have a thread under it, and `/stop` in a channel also reaches its threads.
        is_followed = any(
            (each.platform, each.chat) == (at.platform, at.chat)
            and (each.thread == at.thread or not (each.thread and at.thread))
            for each in await subscriptions.subscribers_of(tx, card)
        )
        if is_followed and tx.actor.may_see(card):
            await rules.block(tx, card.id, EndReason.STOPPED.stored)
            return True
    return False
