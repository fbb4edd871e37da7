"""Shares that have been shown to their caller, and wait for the caller to confirm them."""

import time
from dataclasses import dataclass
from typing import Literal

from core.platforms.audience import Audience
from core.storage import records
from core.storage.sqlite import Tx

EXPIRY_SECONDS = 3600

ShareKind = Literal["note", "fact", "skill", "file", "card"]


@dataclass(frozen=True)
class ShareRequest:
    """What someone asked to share, and with whom."""

    kind: ShareKind
    name: str  # words from a note or a fact, a skill's name, a file's path or a card's id
    to: Audience


def add(tx: Tx, person: str, audience: Audience, request: ShareRequest, digest: str) -> int:
    """Store a request, and return the number that confirms it."""
    tx.run("DELETE FROM pending_shares WHERE created_at < ?", time.time() - EXPIRY_SECONDS)
    query = "INSERT INTO pending_shares VALUES (NULL, ?, ?, ?, ?, ?) RETURNING id"
    number: int = tx.value(query, person, audience.key, records.dump(request), digest, time.time())
    return number


def pop(tx: Tx, number: int, person: str, audience: Audience) -> tuple[ShareRequest, str] | None:
    """Remove a request that this person made in this audience, and return it with its digest."""
    query = """DELETE FROM pending_shares WHERE id = ? AND person = ? AND audience = ? AND created_at >= ?
        RETURNING request, digest"""
    found = tx.all(query, min(number, 2**62), person, audience.key, time.time() - EXPIRY_SECONDS)
    return (records.load(ShareRequest, found[0]["request"]), found[0]["digest"]) if found else None


def delete_all(tx: Tx, person: str) -> None:
    tx.run("DELETE FROM pending_shares WHERE person = ?", person)
