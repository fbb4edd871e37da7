"""Copies to the admins the approval requests of cards that were made in a terminal, or that no chat follows.

The gateway reads them from the board, because the card and its worker may be on a machine that has no chats.
"""

import json
import time
from dataclasses import dataclass
from functools import partial

from core.delivery.outbox import OutboxMessage
from core.kanban.cards.card import EventKind
from core.kanban.cards.transaction import Board, BoardTx
from core.platforms.types import OPERATOR
from core.runs.questions import SLOT_PREFIX
from core.services import Services
from core.sessions.admins import admin_chats, forward_approval_request
from core.storage import records
from core.storage.sqlite import Tx

_OPEN_REQUESTS = """
    SELECT r.id, r.card FROM requests AS r JOIN cards ON cards.id = r.card AND cards.attempt = r.attempt
    WHERE owner = $1 OR NOT EXISTS (SELECT 1 FROM subscriptions WHERE subscriptions.card = r.card)
"""
# A copy whose request is still open has the key `copied:CARD:REQUEST` in `card_notices`.
_COPIED_KEYS = "SELECT key FROM card_notices WHERE key > 'copied:' AND key < 'copied;'"


@dataclass(frozen=True)
class _Update:
    """A request that has no copy yet, or the outcome of one that has."""

    key: str
    slot: str
    message: OutboxMessage


async def copy_requests_to_admins(services: Services, board: Board) -> None:
    """Post each new request in the admins' chats, and replace it with its outcome once it is closed."""
    copied = {key for (key,) in await services.db.all(_COPIED_KEYS)}
    if updates := await board.read(_load_updates, copied):
        await services.db.write(partial(_post, services, updates))


async def _load_updates(tx: BoardTx, copied: set[str]) -> list[_Update]:
    waiting = {f"copied:{card}:{request}" for request, card in await tx.sql.all(_OPEN_REQUESTS, OPERATOR.id)}
    updates = []
    for key in waiting ^ copied:
        _, card, request = key.split(":")
        query = "SELECT payload FROM events WHERE card = $1 AND kind = $2 ORDER BY id DESC"
        posts = (json.loads(payload) for (payload,) in await tx.sql.all(query, card, EventKind.WORKER_SAID))
        if post := next((each for each in posts if each["slot"] == SLOT_PREFIX + request), None):
            message = records.load(OutboxMessage, json.dumps(post["parcel"]))
            if key in waiting or not message.keys:
                updates.append(_Update(key, post["slot"], message))
    return updates


def _post(services: Services, updates: list[_Update], tx: Tx) -> None:
    if not admin_chats(services, tx):  # the request is copied once an admin has written
        return
    for update in updates:
        if update.message.keys:
            is_new = tx.run("INSERT OR IGNORE INTO card_notices VALUES (?, ?)", update.key, time.time()).rowcount
        else:
            is_new = tx.run("DELETE FROM card_notices WHERE key = ?", update.key).rowcount
        if is_new:  # otherwise another process of this home has just posted it
            forward_approval_request(services, tx, update.message, update.slot)
