"""Remembers which chats asked for a restart, so that the next process can tell them that it is done."""

from core.base.text import Phrase
from core.delivery.outbox import Outbox
from core.platforms.types import Address, Post
from core.services import Services
from core.storage import records
from core.storage.sqlite import Tx


def add(tx: Tx, to: Address) -> None:
    tx.run("INSERT INTO restarts VALUES (?)", records.dump(to))


def announce(services: Services, tx: Tx) -> None:
    """Tell each chat that asked for a restart that it is done, and forget them."""
    for (address,) in tx.all("DELETE FROM restarts RETURNING address"):
        services.get(Outbox).put(tx, records.load(Address, address), Post(Phrase("The gateway has restarted.")))
