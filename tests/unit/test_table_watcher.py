import asyncio
import contextlib

import pytest

from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database
from core.storage.table_watcher import TableWatcher
from tests.world.rig import until


@contextlib.asynccontextmanager
async def watched_table(folder, check):
    db = Database(folder / "talaria.db", MAIN_SCHEMA)
    await db.run("CREATE TABLE chores (name, is_seen DEFAULT 0)")
    watcher = TableWatcher(db, folder / "pipes")
    watch_task = asyncio.create_task(watcher.run(check))
    await until(lambda: watcher.is_running)
    await db.run("SELECT 1")  # queued behind the first check, so this waits for it
    try:
        yield db, watcher, watch_task
    finally:
        watch_task.cancel()
        await asyncio.wait([watch_task])
        await db.close()


def insert_chore(name, watcher):
    def add(tx):
        tx.run("INSERT INTO chores (name) VALUES (?)", name)
        watcher.mark_changed(tx)

    return add


async def test_changes_that_share_a_commit_are_checked_once_and_inside_it(tmp_path):
    checks = []

    def check(tx):
        checks.append([name for (name,) in tx.all("UPDATE chores SET is_seen = 1 WHERE NOT is_seen RETURNING name")])

    async with watched_table(tmp_path, check) as (db, watcher, _):
        await asyncio.gather(db.write(insert_chore("a", watcher)), db.write(insert_chore("b", watcher)))
        assert checks == [[], ["a", "b"]]
        await db.write(insert_chore("from elsewhere", TableWatcher(db, tmp_path / "pipes")))
        await until(lambda: checks[2:] == [["from elsewhere"]])


async def test_a_failed_check_undoes_only_itself_and_stops_the_watcher(tmp_path):
    def check(tx):
        if tx.run("UPDATE chores SET is_seen = 1").rowcount:
            raise ValueError("unreadable")

    async with watched_table(tmp_path, check) as (db, watcher, watch_task):
        await db.write(insert_chore("a", watcher))
        with pytest.raises(ValueError, match="unreadable"):
            await watch_task
        assert [tuple(row) for row in await db.all("SELECT * FROM chores")] == [("a", 0)]
