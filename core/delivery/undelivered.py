"""What became of the outbox's rows: recording errors, listing what is undelivered, and waiting for an outcome."""

import contextlib
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from core.base.retry import Backoff
from core.platforms.types import Address
from core.storage import records
from core.storage.sqlite import Database, Row, Tx

REPORT_PREFIX = "undelivered:"  # starts the slot of a notice that says that another post was not delivered
LATE_SECONDS = 60  # a post that has waited longer is listed, even if it has met no error
_POLL_SECONDS = 0.02
_MAX_POLL_SECONDS = 0.5
_SELECT = """
    SELECT id, slot, platform, iif(json_valid(parcel), json_extract(parcel, '$.to'), NULL) AS address, failure, problem
    FROM outbox
"""


@dataclass(frozen=True)
class Failure:
    """Why a post will not be delivered."""

    cause: str
    lost_access: bool = False  # the bot may not post in the chat, so a notice there would fail too
    is_reported: bool = False  # whoever asked already knows


class Undelivered(NamedTuple):
    """A row of the outbox, without its content."""

    id: int
    slot: str
    to: Address
    failure: str | None  # why it was given up
    problem: str | None  # why it is being retried


def get(tx: Tx, row_id: int) -> Undelivered | None:
    """Return a post that is queued or has failed. A post that was delivered has no row."""
    row = tx.one(f"{_SELECT} WHERE id = ?", row_id)
    return _from_row(row) if row else None


def list_all(tx: Tx) -> list[Undelivered]:
    """Return the posts that have failed, are being retried or are late, oldest first."""
    is_stuck = "failure IS NOT NULL OR problem IS NOT NULL OR at < ?"
    query = f"{_SELECT} WHERE ({is_stuck}) AND slot NOT LIKE ? ORDER BY id"
    return [_from_row(row) for row in tx.all(query, time.time() - LATE_SECONDS, f"{REPORT_PREFIX}%")]


def list_stranded(tx: Tx, served: Collection[str], *, before: float) -> list[Undelivered]:
    """Return the old posts that are queued for any platform but these, so that no process is sending them."""
    posts = map(_from_row, tx.all(f"{_SELECT} WHERE failure IS NULL AND at < ?", before))
    return [post for post in posts if post.to.platform not in served]


async def wait_for(db: Database, row_id: int, seconds: float) -> Undelivered | None:
    """Wait for a post's outcome. Return None once it is delivered, or its row if it fails or the time runs out.

    It polls, because another process may be the one that delivers.
    """
    backoff = Backoff(_POLL_SECONDS, _MAX_POLL_SECONDS)
    deadline = time.monotonic() + seconds
    while (row := await db.read(lambda tx: get(tx, row_id))) and not row.failure and time.monotonic() < deadline:
        await backoff.sleep()
    return row


def record_problem(tx: Tx, row_id: int, problem: str, since: float) -> None:
    tx.run("UPDATE outbox SET problem = ?, failing_since = ? WHERE id = ?", problem, since, row_id)


def record_failure(tx: Tx, row_id: int, failure: Failure) -> None:
    tx.run("UPDATE outbox SET failure = ?, reported = ? WHERE id = ?", failure.cause, failure.is_reported, row_id)


def record_delivery(tx: Tx, row_id: int, slot: str) -> None:
    """Delete a delivered row, and the failed ones that it has replaced."""
    tx.run("DELETE FROM outbox WHERE slot = ?1 AND (id = ?2 OR (id < ?2 AND failure IS NOT NULL))", slot, row_id)


def mark_reported(tx: Tx, row_id: int) -> None:
    tx.run("UPDATE outbox SET reported = 1 WHERE id = ?", row_id)


def delete(tx: Tx, row_id: int) -> None:
    tx.run("DELETE FROM outbox WHERE id = ?", row_id)


def _from_row(row: Row) -> Undelivered:
    to = Address(row["platform"], "")
    with contextlib.suppress(ValueError):  # a row that cannot be read must still be listed and reported
        to = records.load(Address, row["address"] or "")
    return Undelivered(row["id"], row["slot"], to, row["failure"], row["problem"])
