"""Remembers which chats asked for a restart, so that the next process can tell them that it is done."""

from core.platforms.types import Address
from core.storage import records
from core.storage.sqlite import Tx


def add(tx: Tx, to: Address) -> None:
    tx.run("INSERT INTO restarts VALUES (?)", records.dump(to))


def pop_all(tx: Tx) -> list[Address]:
    """Return the chats that asked for a restart, and forget them."""
    return [records.load(Address, address) for (address,) in tx.all("DELETE FROM restarts RETURNING address")]
