"""Reads and writes the `pull_requests` table. A card has at most one, and its lock covers that row too."""

import json
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Literal

from core.kanban.cards.card import Card, EventKind, Json
from core.kanban.cards.checkouts import branch_of
from core.kanban.cards.transaction import BoardTx
from core.storage.dialect import assignments_sql, fetch_value, insert

HOLD_SECONDS = 900

# Selects a row if the card $1 is done and its chats have yet to hear more about its commits.
AWAITS_NEWS = """
    SELECT 1 FROM cards WHERE id = $1 AND status = 'done' AND (
        id IN (SELECT card FROM checkouts WHERE card = $1 AND state = 'completed')
        OR id IN (SELECT card FROM pull_requests WHERE card = $1 AND state IN ('pending', 'open'))
    )
"""
# The pull requests of the repositories $1 that need looking at, now or later.
_FOLLOWED = """
    state IN ('pending', 'open') AND EXISTS (
        SELECT 1 FROM cards JOIN boards ON slug = board WHERE id = card AND repo = ANY($1) AND NOT archived
        AND (status = 'done' OR (status != 'archived' AND state = 'open'))
    )
"""
# When the home $2 may next look. One that it still holds was cut off by a crash.
_NEXT_LOOK = "CASE WHEN holder IS NULL THEN due_at WHEN holder = $2 THEN 0 ELSE held_until END"


class News(StrEnum):
    """The `action` in the payload of a `pull_request` event."""

    NO_COMMITS = "no_commits"
    OPENED = "opened"
    PUSHED = "pushed"
    SENT_BACK = "sent_back"
    OUT_OF_ROUNDS = "out_of_rounds"
    FAILED = "failed"
    MERGED = "merged"
    CLOSED = "closed"
    NOT_PUSHED = "not_pushed"


@dataclass(slots=True)
class PullRequest:
    """A row, whose columns are explained in the schema. Change it only with `update`."""

    card: str
    state: Literal["pending", "open", "merged", "closed"]
    number: int | None
    url: str | None
    pushed: str | None
    rounds: int
    seen: str
    failures: int
    error: str | None
    changed_at: float

    @property
    def has_ended(self) -> bool:
        return self.state in ("merged", "closed")

    @property
    def seen_keys(self) -> set[str]:
        return set(json.loads(self.seen))

    def json(self, repo: str | None) -> Json:
        shown = {name: getattr(self, name) for name in ("state", "number", "url", "rounds", "error")}
        return {"repo": repo, "branch": branch_of(self.card), **shown}


_COLUMNS = ", ".join(field.name for field in fields(PullRequest))


async def get(tx: BoardTx, card: Card) -> PullRequest | None:
    rows = await tx.sql.all(f"SELECT {_COLUMNS} FROM pull_requests WHERE card = $1", card.id) if card.repo else ()
    return PullRequest(*rows[0]) if rows else None


async def request(tx: BoardTx, card: Card) -> None:
    """Record that a card needs a pull request, or that the one it has needs a look."""
    on_conflict = "ON CONFLICT (card) DO UPDATE SET due_at = excluded.due_at, changed_at = excluded.changed_at"
    await insert(tx.sql, "pull_requests", on_conflict, card=card.id, due_at=tx.sql.now, changed_at=tx.sql.now)


async def withdraw(tx: BoardTx, card: Card) -> None:
    """Delete a card's row, if nothing has been pushed for it."""
    await tx.sql.all("DELETE FROM pull_requests WHERE card = $1 AND pushed IS NULL AND state = 'pending'", card.id)


async def update(tx: BoardTx, pull: PullRequest, **values: object) -> None:
    await tx.sql.all(f"UPDATE pull_requests SET {assignments_sql(values)} WHERE card = $1", pull.card, *values.values())
    for name, value in values.items():
        setattr(pull, name, value)


async def mark_seen(tx: BoardTx, pull: PullRequest, keys: set[str]) -> None:
    await update(tx, pull, seen=json.dumps(sorted(pull.seen_keys | keys)))


async def announce(tx: BoardTx, card: Card, pull: PullRequest, action: News, **details: object) -> None:
    """Add an event for the card's chats."""
    await update(tx, pull, changed_at=tx.sql.now)
    await tx.add_event(card, EventKind.PULL_REQUEST, {"action": action, "url": pull.url, **details})


async def seconds_until_due(tx: BoardTx, repos: list[str], home: str, busy: list[str]) -> float | None:
    """Return the time until `claim_due` will find a row, or None if none is followed."""
    query = f"SELECT min({_NEXT_LOOK}) FROM pull_requests WHERE {_FOLLOWED} AND NOT card = ANY($3)"
    due_at = await fetch_value(tx.sql, query, repos, home, busy)
    return None if due_at is None else due_at - tx.sql.now


async def claim_due(tx: BoardTx, repos: list[str], home: str, busy: list[str], limit: int) -> list[str]:
    """Hold the rows that are due, except those of the `busy` cards, and return their cards' ids.

    `due_at` is moved out of the way, so that `release` can tell whether a look was asked for in the meantime.
    """
    query = f"""
        SELECT card FROM pull_requests WHERE {_FOLLOWED} AND NOT card = ANY($3) AND {_NEXT_LOOK} <= $4
        ORDER BY due_at LIMIT $5 FOR UPDATE SKIP LOCKED
    """
    cards = [card for (card,) in await tx.sql.all(query, repos, home, busy, tx.sql.now, limit)]
    query = "UPDATE pull_requests SET holder = $2, held_until = $3, due_at = $3 WHERE card = ANY($1)"
    await tx.sql.all(query, cards, home, tx.sql.now + HOLD_SECONDS)
    return cards


async def release(tx: BoardTx, card_id: str, home: str, wait: float) -> None:
    """End a look. The next is due after `wait` seconds, unless one was asked for during this one."""
    query = """
        UPDATE pull_requests SET due_at = CASE WHEN due_at = held_until THEN $3 ELSE due_at END,
        holder = NULL, held_until = NULL WHERE card = $1 AND holder = $2
    """
    await tx.sql.all(query, card_id, home, tx.sql.now + wait)


async def make_due(tx: BoardTx, repos: list[str]) -> int:
    """Ask for a look at these repositories' pull requests now, and return how many there are."""
    rows = await tx.sql.all(f"UPDATE pull_requests SET due_at = $2 WHERE {_FOLLOWED} RETURNING 1", repos, tx.sql.now)
    tx.sql.notify_on_commit = bool(rows)
    return len(rows)
