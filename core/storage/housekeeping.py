"""Forgets the bookkeeping of old messages. Conversations are not touched."""

import asyncio
import time
from functools import partial

from core.storage.sqlite import Database, Tx
from core.tasks import persistently

DAY = 86400
_FIRST_SWEEP_SECONDS = 600
_SWEEPS = {
    "DELETE FROM inbox WHERE state = 'done' AND at < ?": 14 * DAY,  # no platform delivers again so late
    "DELETE FROM outbox WHERE failure IS NOT NULL AND at < ?": 30 * DAY,
    "DELETE FROM shown WHERE at < ? AND slot NOT IN (SELECT slot FROM outbox)": 90 * DAY,
}


async def keep_house(db: Database) -> None:
    await asyncio.sleep(_FIRST_SWEEP_SECONDS)
    while True:
        await persistently(partial(db.write, partial(sweep, now=time.time())))
        await asyncio.sleep(DAY)


def sweep(tx: Tx, now: float) -> None:
    for statement, age in _SWEEPS.items():
        tx.run(statement, now - age)
