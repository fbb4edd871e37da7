"""Copies every board from SQLite to PostgreSQL. Ids are kept, so links, leases and cursors stay valid."""

import contextlib
import sqlite3
from functools import partial

from core.base.errors import UserError
from core.storage.dialect import AsyncTx, SqlStore, fetch_value, insert

_BATCH_SIZE = 2000
_TABLES = (
    *("boards", "cards", "links", "attempts", "comments", "events", "attachments", "subscriptions", "requests"),
    *("checkouts", "pull_requests"),
)


async def copy_to_postgres(path: str, target: SqlStore, machine: str) -> dict[str, int]:
    """Copy the boards in one transaction, and return the number of rows in each table.

    It blocks the event loop, so call it only from a terminal command.
    """
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as source:
        source.execute("BEGIN IMMEDIATE")  # blocks other writers during the copy
        return await target.write(partial(_copy, source=source, machine=machine))


async def _copy(tx: AsyncTx, source: sqlite3.Connection, machine: str) -> dict[str, int]:
    await tx.lock_table("cards")
    if await fetch_value(tx, "SELECT 1 FROM cards UNION ALL SELECT 1 FROM boards WHERE slug != 'default' LIMIT 1"):
        raise UserError("That database has boards already, so nothing was copied.")
    await tx.all("DELETE FROM boards")
    counts = dict.fromkeys(_TABLES, 0)
    for table in _TABLES:
        column_types = dict(source.execute("SELECT name, type FROM pragma_table_info(?)", [table]))
        for row in source.execute(f"SELECT {', '.join(column_types)} FROM {table}"):
            values = zip(column_types, row, strict=True)
            await insert(
                tx, table, **{name: bool(value) if column_types[name] == "BOOLEAN" else value for name, value in values}
            )
            counts[table] += 1
            if table in ("attachments", "checkouts") or counts[table] % _BATCH_SIZE == 0:
                await tx.all("SELECT")  # flushes the buffered inserts
    for table, last in source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
        await tx.all(
            "SELECT setval(pg_get_serial_sequence($1, $2), $3)", table, "seq" if table == "cards" else "id", last
        )
    await tx.all("UPDATE subscriptions SET notifier_machine = $1", machine)
    await tx.all("UPDATE checkouts SET home = $1 || home", machine)
    await tx.all(f"ANALYZE {', '.join(_TABLES)}")
    tx.notify_on_commit = True
    return counts
