"""One interface to SQLite and PostgreSQL, so that the board's queries are written once.

SQL is written for PostgreSQL, with `$1` placeholders, `= ANY($1)` for a list, and `FOR UPDATE [SKIP LOCKED]`. It is
translated for SQLite.
"""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

from core.storage import sqlite
from core.storage.notifier import Notifier
from core.storage.schema import Schema

T = TypeVar("T")
Row: TypeAlias = Any  # the driver's own row type, which is indexed by position or by column name
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


class AsyncTx(Protocol):
    """One transaction. The function that uses it must await nothing else, and may be run again after a deadlock."""

    now: float  # Unix time on the database's clock
    notify_on_commit: bool  # set this to wake every subscriber once the transaction is committed

    async def all(self, sql: str, *values: object) -> Sequence[Row]: ...

    async def run(self, sql: str, *values: object) -> None:
        """Execute a statement. It may be buffered until the next query, and sent in a batch with identical ones."""

    async def lock(self, name: str) -> None:
        """Take a named lock, which is held until the transaction ends."""

    async def lock_table(self, table: str) -> None:
        """Wait for the table's current writers and block new ones, so that no lower id can appear later."""


TxFunction: TypeAlias = Callable[[AsyncTx], Coroutine[Any, Any, T]]


class SqlStore(Protocol):
    """A database on either engine. Its methods raise `StorageError` while the database is unavailable."""

    location: str  # a path or a URL for messages, without any password

    @property
    def exists(self) -> bool:
        """Whether the database has been created. Callers check this so that an unused feature creates no file."""

    async def write(self, work: TxFunction[T]) -> T:
        """Run `work` in a transaction, and commit it."""

    async def read(self, work: TxFunction[T]) -> T:
        """Run `work` on a consistent, read-only snapshot."""

    def subscribe(self) -> AbstractAsyncContextManager[asyncio.Event]:
        """Yield an event that is set after a commit with `notify_on_commit`, by any process.

        Clear the event before each read of the tables.
        """

    async def close(self) -> None: ...


async def fetch_value(tx: AsyncTx, sql: str, *values: object) -> Any:
    """Return the first column of the first row, or None if there are no rows."""
    rows = await tx.all(sql, *values)
    return rows[0][0] if rows else None


async def fetch_column(tx: AsyncTx, sql: str, *values: object) -> list[Any]:
    """Return the first column of every row."""
    return [row[0] for row in await tx.all(sql, *values)]


async def insert(tx: AsyncTx, table: str, suffix: str = "", /, **values: object) -> Sequence[Row]:
    """Insert one row. `suffix` is appended to the statement; if it has a RETURNING clause, return those rows."""
    sql = _insert_sql(table, tuple(values), suffix)
    if "RETURNING" in suffix:
        return await tx.all(sql, *values.values())
    await tx.run(sql, *values.values())
    return ()


@lru_cache(maxsize=128)
def _insert_sql(table: str, columns: tuple[str, ...], suffix: str) -> str:
    placeholders = ", ".join(f"${number}" for number in range(1, len(columns) + 1))
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders}) {suffix}"


def assignments_sql(columns: Iterable[str]) -> str:
    """Return `a = $2, b = $3, …` for an UPDATE whose `$1` is the row's key."""
    return ", ".join(f"{name} = ${number}" for number, name in enumerate(columns, 2))


def replace_unstorable(value: object) -> object:
    """Replace NUL, which PostgreSQL cannot store in text, and lone surrogates, which neither engine can store."""
    if isinstance(value, str) and not value.isprintable():
        return _UNSTORABLE.sub("\ufffd", value)
    return value


class SqliteStore:
    """A `SqlStore` in a SQLite file."""

    def __init__(self, path: Path, schema: Schema, notifier: Notifier) -> None:
        self.location = str(path)
        self._db, self._notifier = sqlite.Database(path, schema), notifier

    @property
    def exists(self) -> bool:
        return self._db.path.exists()

    async def write(self, work: TxFunction[T]) -> T:
        return await self._db.write(lambda tx: self._run(work, tx))

    async def read(self, work: TxFunction[T]) -> T:
        return await self._db.read(lambda tx: self._run(work, tx))

    @asynccontextmanager
    async def subscribe(self) -> AsyncIterator[asyncio.Event]:
        with self._notifier.subscribe() as changed:
            yield changed

    async def close(self) -> None:
        await self._db.close()
        await asyncio.sleep(0)  # let the event loop send the last write's notification

    def _run(self, work: TxFunction[T], inner: sqlite.Tx) -> T:
        """Run the coroutine to completion on the database's thread, without an event loop.

        This works because the methods of `_SqliteTx` never suspend.
        """
        tx = _SqliteTx(inner)
        try:
            work(tx).send(None)
        except StopIteration as end:
            if tx.notify_on_commit:
                inner.after_commit(self._notifier.notify)
            result: T = end.value
            return result
        raise RuntimeError("a transaction awaited something other than its database")


class _SqliteTx:
    def __init__(self, inner: sqlite.Tx) -> None:
        self.now, self.notify_on_commit = time.time(), False
        self._inner = inner

    async def all(self, sql: str, *values: object) -> Sequence[Row]:
        parameters = [json.dumps(value) if isinstance(value, list) else replace_unstorable(value) for value in values]
        return self._inner.all(_translate_for_sqlite(sql), *parameters)

    async def run(self, sql: str, *values: object) -> None:
        await self.all(sql, *values)

    async def lock(self, name: str) -> None:
        """Do nothing: SQLite has only one writer at a time."""

    async def lock_table(self, table: str) -> None:
        """Do nothing: SQLite has only one writer at a time."""


@lru_cache(maxsize=512)
def _translate_for_sqlite(sql: str) -> str:
    sql = re.sub(r" FOR UPDATE( SKIP LOCKED)?", "", sql)
    sql = re.sub(r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))", sql)
    return re.sub(r"\$(?=\d)", "?", sql)
