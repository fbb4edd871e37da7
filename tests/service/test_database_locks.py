"""Other readers of `talaria.db` never cost a running gateway its locks or its data."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database
from tests.world.model import say
from tests.world.rig import until
from tests.world.shortcuts import result_of

on_telegram = pytest.mark.platforms("telegram")


@on_telegram
@pytest.mark.process
async def test_diagnostics_and_a_held_lock_lose_nothing(world):
    people = [world.member(f"user{number}") for number in range(8)]
    world.model.always(lambda _: say("Done."))
    await world.start()
    with contextlib.closing(sqlite3.connect(world.home / "talaria.db", isolation_level=None, timeout=20)) as other:
        other.execute("BEGIN IMMEDIATE")
        answers = asyncio.gather(*(person.asks("hi") for person in people))
        await until(lambda: len(world.platform.api.unconfirmed) == 8)
        for _ in range(10):
            assert (await world.cli("status")).code == 0
        other.execute("COMMIT")
        while not answers.done():
            assert "talaria.db is sound" in (await world.cli("doctor")).out
        assert [each.text for each in await answers] == ["Done."] * 8
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@on_telegram
@pytest.mark.process
@pytest.mark.parametrize("sandbox", ["on", "off"])
async def test_a_file_tool_cannot_make_the_gateway_drop_its_database_locks(world, sandbox):
    world.configure(terminal={"sandbox": sandbox}, approvals={"mode": "off"})
    ana, database = world.admin(), world.home / "talaria.db"
    for path in (database, f"{database}-shm"):
        assert "SQLite format" not in await result_of(ana, "read_file", path=str(path))
    with contextlib.closing(sqlite3.connect(database)) as other:  # the last to close deletes the -wal, if it can lock
        assert other.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert database.with_suffix(".db-wal").exists()
    assert (await ana.asks("still there?")).text == "OK."


async def test_closing_waits_for_a_connection_whose_caller_was_cancelled(tmp_path, monkeypatch):
    """Otherwise its thread outlives the event loop, and prints a traceback as the process ends."""
    threads, may_open, connect = [], threading.Event(), sqlite3.connect

    def connect_slowly(*arguments, **options):
        threads.append(threading.current_thread())
        may_open.wait()
        return connect(*arguments, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_slowly)
    database = Database(tmp_path / "talaria.db", MAIN_SCHEMA)
    reading = asyncio.create_task(database.all("SELECT 1"))
    await until(lambda: threads)
    reading.cancel()
    closing = asyncio.create_task(database.close())
    await asyncio.wait([reading])
    closed_early = closing.done()
    may_open.set()
    await closing
    assert not closed_early
    await until(lambda: not threads[0].is_alive())
