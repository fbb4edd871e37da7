"""An asynchronous SQLite database with one writer. Writes that arrive during a commit share the next commit."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import aiosqlite

from core.base.faults import HostFault
from core.storage.schema import Schema, migrate

T = TypeVar("T")
Row = sqlite3.Row
Callback = Callable[[], object]

LOCK_WAIT_SECONDS = 30
_PROGRAMMING_ERRORS = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_TOOBIG)


class StorageError(HostFault):
    """The database cannot be used, for example because the disk is full or the file is locked or damaged."""


class Tx:
    """One transaction. It runs on the database's thread, so the code that uses it must not touch asyncio."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.callbacks: list[Callback] = []
        self.before_commit_hooks: dict[Callable[[Tx], object], Callback] = {}

    def run(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self.connection.execute(sql, values)

    def all(self, sql: str, *values: object) -> list[Row]:
        return self.run(sql, *values).fetchall()

    def one(self, sql: str, *values: object) -> Row | None:
        """Return the first row, or None if there are no rows."""
        rows = self.all(sql, *values)
        return rows[0] if rows else None

    def value(self, sql: str, *values: object) -> Any:
        """Return the first column of the first row, or None if there are no rows."""
        rows = self.all(sql, *values)
        return rows[0][0] if rows else None

    def before_commit(self, work: Callable[[Tx], object], *, on_error: Callback) -> None:
        """Run `work` once, after all the writes that share this commit.

        If it fails, those writes are still committed, and `on_error` is called after the commit.
        """
        self.before_commit_hooks[work] = on_error

    def after_commit(self, callback: Callback) -> None:
        """Call `callback` once on the event loop, if the transaction is committed."""
        if callback not in self.callbacks:
            self.callbacks.append(callback)


@dataclass
class _Write:
    work: Callable[[Tx], Any]
    done: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Database:
    """A SQLite file, which is opened and migrated on first use. Each connection has its own thread."""

    def __init__(self, path: Path, schema: Schema) -> None:
        self.path = path
        self._schema = schema
        self._connections: dict[str, aiosqlite.Connection] = {}
        self._opening = asyncio.Lock()
        self._queued: list[_Write] = []
        self._writer: asyncio.Task[None] | None = None

    async def write(self, work: Callable[[Tx], T]) -> T:
        """Run `work` atomically and return once it is on disk. Cancelling the caller does not cancel the write."""
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queued.append(_Write(work, done))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_queued())
        return await done

    async def read(self, work: Callable[[Tx], T], *, slow: bool = False) -> T:
        """Run `work` on a consistent snapshot, without waiting for the writer.

        `slow` work uses a separate connection, so that it does not delay other reads.
        """

        def on_snapshot(connection: sqlite3.Connection) -> T:
            connection.execute("BEGIN")
            try:
                return work(Tx(connection))
            finally:
                connection.rollback()

        return await self._on_thread("slow reader" if slow else "reader", on_snapshot)

    async def all(self, sql: str, *values: object) -> list[Row]:
        """Run one read-only query and return its rows."""
        return await self._on_thread("reader", lambda connection: Tx(connection).all(sql, *values))

    async def run(self, sql: str, *values: object) -> None:
        """Run one statement and commit it."""
        await self.write(lambda tx: tx.all(sql, *values))

    async def truncate_wal(self) -> None:
        """Empty the `-wal` file. It holds old versions of pages, and so data that has been deleted."""
        await self._on_thread("writer", lambda connection: Tx(connection).all("PRAGMA wal_checkpoint(TRUNCATE)"))

    async def close(self) -> None:
        if self._writer:
            await self._writer
        async with self._opening:
            while self._connections:
                await self._connections.popitem()[1].close()

    async def _write_queued(self) -> None:
        while batch := self._queued:
            self._queued = []
            try:
                callbacks = await self._on_thread("writer", lambda connection: _commit(connection, batch))
            except Exception as error:
                callbacks = []
                for write in batch:
                    write.error = error
            for callback in dict.fromkeys(callbacks):
                asyncio.get_running_loop().call_soon(callback)
            for write in batch:
                if write.done.cancelled():
                    continue
                if write.error:
                    write.done.set_exception(write.error)
                else:
                    write.done.set_result(write.result)
        self._writer = None

    async def _on_thread(self, role: str, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            # Cancelling cannot stop the thread that opens the file, so `close` has to find that connection too.
            return await _execute(self._connections.get(role) or await asyncio.shield(self._open(role)), work)
        except (sqlite3.DatabaseError, OSError) as error:
            if not _is_storage_error(error):
                raise
            raise StorageError("Cannot use {path}: {cause}.", path=str(self.path), cause=str(error)) from error

    async def _open(self, role: str) -> aiosqlite.Connection:
        async with self._opening:
            if role not in self._connections:
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                connection = aiosqlite.connect(self.path, isolation_level=None, timeout=LOCK_WAIT_SECONDS)
                try:
                    await _execute(await connection, partial(self._prepare, role))
                except BaseException:
                    await connection.close()
                    raise
                self._connections[role] = connection
        return self._connections[role]

    def _prepare(self, role: str, connection: sqlite3.Connection) -> None:
        connection.row_factory = Row
        connection.execute("PRAGMA secure_delete = ON")  # first, because a migration may drop a table that holds text
        migrate(connection, self._schema, self.path)
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
        if role == "writer":  # or the pages that a savepoint may roll back go to a temporary file, on most turns
            connection.execute("PRAGMA temp_store = MEMORY")


async def _execute(connection: aiosqlite.Connection, work: Callable[[sqlite3.Connection], T]) -> T:
    # One handoff to aiosqlite's thread for a whole transaction is ten times cheaper than one per statement.
    result: T = await connection._execute(work, connection._conn)  # type: ignore[no-untyped-call]
    return result


def _commit(connection: sqlite3.Connection, batch: list[_Write]) -> list[Callback]:
    """Run a batch of writes in one transaction, and return their `after_commit` callbacks."""
    batch_tx = Tx(connection)
    connection.execute("BEGIN IMMEDIATE")
    try:
        for write in batch:
            write.result, write.error = _in_savepoint(batch_tx, write.work)
        while batch_tx.before_commit_hooks:
            hook = next(iter(batch_tx.before_commit_hooks))  # a hook may add further hooks
            on_error = batch_tx.before_commit_hooks.pop(hook)
            _, error = _in_savepoint(batch_tx, hook)
            if error:
                batch_tx.after_commit(on_error)
        connection.execute("COMMIT")
    finally:
        connection.rollback()
    return batch_tx.callbacks


def _in_savepoint(batch_tx: Tx, work: Callable[[Tx], T]) -> tuple[T | None, Exception | None]:
    """Run `work` and return its result or its error. An error rolls back only `work`, unless storage has failed."""
    tx, result, failure = Tx(batch_tx.connection), None, None
    tx.run("SAVEPOINT caller")
    try:
        result = work(tx)
    except Exception as error:
        if isinstance(error, sqlite3.Error) and _is_storage_error(error):
            raise
        failure = error
        tx.run("ROLLBACK TO caller")
    else:
        batch_tx.callbacks += tx.callbacks
        batch_tx.before_commit_hooks |= tx.before_commit_hooks
    tx.run("RELEASE caller")
    return result, failure


def _is_storage_error(error: Exception) -> bool:
    """Return whether an error comes from the disk or the file, rather than from a faulty statement."""
    if isinstance(error, OSError):
        return True
    code = getattr(error, "sqlite_errorcode", None)
    return code is not None and (code & 0xFF) not in _PROGRAMMING_ERRORS  # the low byte is the primary result code
