"""Keeps cards from outliving their owners' rights.

A card's worker may run in another profile or on another machine, whose allowlists do not know the owner. So the gateway
that admitted the owner records the chat and the role, and updates their cards when its own allowlists no longer grant
that role.
"""

import asyncio
from dataclasses import replace
from functools import partial

from core.kanban.cards import rules
from core.kanban.cards.transaction import Board, BoardTx
from core.kanban.folders import DEFAULT_BOARD
from core.kanban.service import BoardService
from core.platforms.types import Address, Caller, Role
from core.services import Services
from core.sessions import authorization
from core.storage.sqlite import Row, Tx
from core.storage.tasks import retry_storage

MEMBERSHIP_CHECK_SECONDS = 60


async def record_owner(services: Services, caller: Caller, at: Address | None) -> None:
    """Record the role of someone who is about to create a card.

    A route, or a bot that no allowlist names, is not recorded: the next check would take it for removed.
    """
    if at is None or not caller.id.startswith(f"{at.platform}:"):
        return
    if at.chat and not services.host.is_gateway:  # the web page, which has no chat, can be a process of its own
        return
    from core.sessions import membership

    may_be_bot = services.profile.settings.platform(at.platform).allow_bots != "none"
    if may_be_bot and await membership.has_lost_access(services, caller.id, at):
        return
    row = (caller.id, f"{at.platform}:{at.chat}", at.direct)

    def write(tx: Tx) -> None:
        if caller.is_admin:
            tx.run("REPLACE INTO card_owners VALUES (?, ?, ?, 'admin')", *row)
        elif _current_role(services, tx, *row):
            tx.run("INSERT OR IGNORE INTO card_owners VALUES (?, ?, ?, 'member')", *row)

    await services.db.write(write)


async def apply_role_changes(services: Services) -> None:
    """Demote the cards of owners who are no longer admins, and postpone those of owners no longer admitted."""

    def find_lowered_roles(tx: Tx) -> list[tuple[Row, Role | None]]:
        owners = tx.all("SELECT * FROM card_owners")
        found = ((row, _current_role(services, tx, row["person"], row["chat"], row["direct"])) for row in owners)
        return [(row, role) for row, role in found if role not in (Role.ADMIN, row["role"])]

    board = Board(services.get(BoardService).store, DEFAULT_BOARD)
    for (person, chat, *_), role in await services.db.read(find_lowered_roles):
        if role is None:
            await board.write(rules.schedule_all, person, chat)
        await board.write(rules.demote_all, person, chat)
        change = "UPDATE card_owners SET role = 'member'" if role else "DELETE FROM card_owners"
        await services.db.run(f"{change} WHERE person = ? AND chat = ?", person, chat)


async def watch_memberships(services: Services) -> None:
    """Postpone the cards of owners who have left the chat, or lost the platform role, that admitted them.

    No platform reliably reports either, so this asks, until it is cancelled.
    """
    while True:
        await asyncio.sleep(MEMBERSHIP_CHECK_SECONDS)
        await retry_storage(partial(check_memberships, services))


async def check_memberships(services: Services) -> None:
    from core.sessions import membership

    if not any(each.allowed_roles or each.group_allowed_chats for each in services.profile.settings.platforms.values()):
        return
    board = Board(services.get(BoardService).store, DEFAULT_BOARD)
    for person, chat in await services.db.all("SELECT person, chat FROM card_owners WHERE NOT direct"):
        has_cards = await board.read(_has_active_cards, person, chat)
        if has_cards and await membership.has_lost_access(services, person, Address.parse(chat)):
            await board.write(rules.schedule_all, person, chat)


async def _has_active_cards(tx: BoardTx, owner: str, chat: str) -> bool:
    where = "owner = $1 AND chat = $2 AND status NOT IN ('done', 'archived', 'scheduled') LIMIT 1"
    return bool(await tx.select_cards(where, owner, chat))


def _current_role(services: Services, tx: Tx, person: str, chat: str, direct: bool) -> Role | None:
    at = replace(Address.parse(chat), direct=direct)
    return authorization.assumed_role(tx, services.profile.settings, person, at)
