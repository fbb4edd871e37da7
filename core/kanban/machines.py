"""The registry of dispatchers on all machines, and of the profiles that each one serves."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from core.base.durations import DAY
from core.storage.dialect import AsyncTx, fetch_column, insert

_RETENTION_SECONDS = 30 * DAY


class Registration(NamedTuple):
    """What a dispatcher publishes about itself. The fields are columns of `dispatchers`."""

    holder: str
    machine: str
    host: str
    pid: int
    profiles: Mapping[str, str]  # with their descriptions


async def register(tx: AsyncTx, registration: Registration, interval: float) -> None:
    """Record that a dispatcher is running. It counts as offline if it misses two reports, `interval` seconds apart."""
    times = {"seen_at": tx.now, "due_at": tx.now + 2 * interval + 5}
    values = registration._asdict() | times | {"profiles": json.dumps(registration.profiles)}
    on_conflict = "ON CONFLICT (holder) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in values)
    await insert(tx, "dispatchers", on_conflict, **values)


async def mark_stopped(tx: AsyncTx, holder: str) -> None:
    """Mark a dispatcher as offline, and delete those that have not been seen for a long time."""
    await tx.all("UPDATE dispatchers SET seen_at = $2, due_at = $2 WHERE holder = $1", holder, tx.now)
    await tx.all("DELETE FROM dispatchers WHERE seen_at < $1", tx.now - _RETENTION_SECONDS)


async def list_seen_since(tx: AsyncTx, moment: float) -> list[str]:
    """Return the machines on which a dispatcher has counted as running at some time since then."""
    return await fetch_column(tx, "SELECT DISTINCT machine FROM dispatchers WHERE due_at > $1", moment)


async def list_dispatchers(tx: AsyncTx) -> list[dict[str, Any]]:
    return [
        {
            "machine": row["machine"],
            "host": row["host"],
            "pid": row["pid"],
            "profiles": json.loads(row["profiles"]),
            "last_seen_at": int(row["seen_at"]),
            "running": row["due_at"] > tx.now,
        }
        for row in await tx.all("SELECT * FROM dispatchers ORDER BY machine, seen_at DESC")
    ]
