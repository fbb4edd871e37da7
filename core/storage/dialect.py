"""One way to use SQLite and PostgreSQL, so that the board's rules are written once.

SQL is written for PostgreSQL, with `$1` placeholders, `= ANY($1)` for a list, and `FOR UPDATE [SKIP LOCKED]`.
"""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from core.storage import sqlite
from core.storage.notifier import Notifier
from core.storage.schema import Schema

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

T = TypeVar("T")
Row: TypeAlias = Any  # each driver's own, read by position or by column name
_UNSTORABLE = re.compile(r"[\0\ud800-\udfff]")


class AsyncTx(Protocol):
    """One transaction. Its holder may await nothing else, and may be run again if it deadlocks."""

    now: float  # on the database's clock
    notify_on_commit: bool  # set this to wake every listener once the transaction is committed

    async def all(self, sql: str, *values: object) -> Sequence[Row]: ...

    async def run(self, sql: str, *values: object) -> None:
        """It may be put off until the next query, to be sent together with others like it."""

    async def lock(self, name: str) -> None:
        """Take turns with the other transactions that name this lock."""

    async def lock_table(self, table: str) -> None:
        """Wait for those who are writing to a table, so that no lower id can appear later."""


TxFunction: TypeAlias = Callable[[AsyncTx], Coroutine[Any, Any, T]]


class SqlStore(Protocol):
    """Fails with `StorageFailure` while the database is away."""

    location: str  # without any password

    @property
    def exists(self) -> bool:
        """False until something has been stored, so that an unused feature creates nothing."""

    async def write(self, spec: TxFunction[T]) -> T: ...

    async def read(self, spec: TxFunction[T]) -> T:
        """Run `work` on one snapshot."""

    def subscribe(self) -> AbstractAsyncContextManager[asyncio.Event]:
        """An event that is set by news from any process. Clear it before each look at the tables."""

    async def close(self) -> None: ...


async def fetch_value(tx: AsyncTx, sql: str, *values: object) -> Any:
    """The first column of the first row, or None."""
    rows = await tx.all(sql, *values)
    return rows[0][0] if rows else None


async def fetch_column(tx: AsyncTx, sql: str, *values: object) -> list[Any]:
    return [row[0] for row in await tx.all(sql, *values)]


async def insert(tx: AsyncTx, table: str, ending: str = "", /, **values: object) -> Sequence[Row]:
    """Returns what `ending` asks for with RETURNING."""
    sql = _insert_sql(table, tuple(values), ending)
    if "RETURNING" in ending:
        return await tx.all(sql, *values.values())
    await tx.run(sql, *values.values())
    return ()


@lru_cache(maxsize=128)
def _insert_sql(table: str, columns: tuple[str, ...], ending: str) -> str:
    places = ", ".join(f"${number}" for number in range(1, len(columns) + 1))
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places}) {ending}"


def assignments_sql(columns: Iterable[str]) -> str:
    """For an UPDATE whose `$1` is the row's key."""
    return ", ".join(f"{name} = ${number}" for number, name in enumerate(columns, 2))


def replace_unstorable(value: object) -> object:
    """PostgreSQL's text cannot hold NUL, and neither database's can hold half of a surrogate pair."""
    return _UNSTORABLE.sub("\ufffd", value) if isinstance(value, str) and not value.isprintable() else value


class SqliteStore:
    def __init__(self, path: Path, schema: Schema, notifier: Notifier) -> None:
        self.location = str(path)
        self._db, self._notifier = sqlite.Database(path, schema), notifier

    @property
    def exists(self) -> bool:
        return self._db.path.exists()

    async def write(self, spec: TxFunction[T]) -> T:
        return await self._db.write(lambda tx: self._run(spec, tx))

    async def read(self, spec: TxFunction[T]) -> T:
        return await self._db.read(lambda tx: self._run(spec, tx))

    @asynccontextmanager
    async def subscribe(self) -> AsyncIterator[asyncio.Event]:
        with self._notifier.subscribe() as rung:
            yield rung

    async def close(self) -> None:
        await self._db.close()
        await asyncio.sleep(0)  # the last write's doorbell is rung from the loop

    def _run(self, spec: TxFunction[T], inner: sqlite.Tx) -> T:
        """Nothing that `work` awaits ever suspends, so it runs to its end here, on the database's thread."""
        tx = _SqliteTx(inner)
        try:
            spec(tx).send(None)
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
        return self._inner.all(
            _translate_for_sqlite(sql),
            *(json.dumps(v) if isinstance(v, list) else replace_unstorable(v) for v in values),
        )

    async def run(self, sql: str, *values: object) -> None:
        await self.all(sql, *values)

    async def lock(self, name: str) -> None:
        """There is only one writer."""

    async def lock_table(self, table: str) -> None:
        """There is only one writer."""


@lru_cache(maxsize=512)
def _translate_for_sqlite(sql: str) -> str:
    sql = re.sub(r" FOR UPDATE( SKIP LOCKED)?", "", sql)
    sql = re.sub(r"= ANY\((\$\d+)\)", r"IN (SELECT value FROM json_each(\1))", sql)
    return re.sub(r"\$(?=\d)", "?", sql)
