"""The dispatchers that serve the boards, here and elsewhere, and the profiles that each offers."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from core.board.cards import Json
from core.storage.portable import Tx, insert

_FORGOTTEN_AFTER = 30 * 86400


class Advert(NamedTuple):
    holder: str
    machine: str
    host: str
    pid: int
    profiles: Mapping[str, str]  # with their descriptions


async def report(tx: Tx, advert: Advert, interval: float) -> None:
    times = {"seen_at": tx.now, "due_at": tx.now + 2 * interval + 5}
    values = advert._asdict() | times | {"profiles": json.dumps(advert.profiles)}
    ending = "ON CONFLICT (holder) DO UPDATE SET " + ", ".join(f"{name} = excluded.{name}" for name in values)
    await insert(tx, "dispatchers", ending, **values)


async def sign_off(tx: Tx, holder: str) -> None:
    await tx.all("UPDATE dispatchers SET seen_at = $2, due_at = $2 WHERE holder = $1", holder, tx.now)
    await tx.all("DELETE FROM dispatchers WHERE seen_at < $1", tx.now - _FORGOTTEN_AFTER)


async def listed(tx: Tx) -> list[Json]:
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
