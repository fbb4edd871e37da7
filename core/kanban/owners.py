"""Keeps cards from outliving their owners' rights.

A card's worker may run in another profile or on another machine, whose allowlists do not know the owner. So the gateway
that admitted the owner records the chat and the role, and updates their cards when its own allowlists no longer grant
that role.
"""

from core.kanban.cards import rules
from core.kanban.cards.card import DEFAULT_BOARD
from core.kanban.cards.transaction import Board
from core.kanban.service import BoardService
from core.platforms.types import Address, Author, Caller, IncomingMessage, Role
from core.services import Services
from core.sessions import authorization
from core.storage.sqlite import Row, Tx


async def record_owner(services: Services, caller: Caller, at: Address | None) -> None:
    """Record the role of someone who is about to create a card.

    A member whom no allowlist names, such as a bot or someone admitted by a platform role, is not recorded: the next
    check would take them for removed.
    """
    if at is None or not services.host.is_gateway:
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


def _current_role(services: Services, tx: Tx, person: str, chat: str, direct: bool) -> Role | None:
    platform, _, chat_id = chat.partition(":")
    message = IncomingMessage("", Address(platform, chat_id, direct=direct), Author(person.partition(":")[2], ""), "")
    caller = authorization.authorize(tx, services.profile.settings, message)
    return caller.role if caller else None
