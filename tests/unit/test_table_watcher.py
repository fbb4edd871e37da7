import asyncio
import contextlib

import pytest

from core.storage.schema import MAIN_SCHEMA
from core.storage.sqlite import Database
from core.storage.table_watcher import TableWatcher
from tests.world.rig import until


@contextlib.asynccontextmanager
async def kept(folder, look):
    db = Database(folder / "talaria.db", MAIN_SCHEMA)
    await db.run("CREATE TABLE chores (name, is_seen DEFAULT 0)")
    lookout = TableWatcher(db, folder / "bell")
    keeping = asyncio.create_task(lookout.run(look))
    await until(lambda: lookout.is_running)
    await db.run("SELECT 1")  # behind its first look
    try:
        yield db, lookout, keeping
    finally:
        keeping.cancel()
        await asyncio.wait([keeping])
        await db.close()


def adding(name, lookout):
    def add(tx):
        tx.run("INSERT INTO chores (name) VALUES (?)", name)
        lookout.changed(tx)

    return add


async def test_changes_that_share_a_commit_are_looked_at_once_and_inside_it(tmp_path):
    looks = []

    def look(tx):
        looks.append([name for (name,) in tx.all("UPDATE chores SET is_seen = 1 WHERE NOT is_seen RETURNING name")])

    async with kept(tmp_path, look) as (db, lookout, _):
        await asyncio.gather(db.write(adding("a", lookout)), db.write(adding("b", lookout)))
        assert looks == [[], ["a", "b"]]
        await db.write(adding("from elsewhere", TableWatcher(db, tmp_path / "bell")))
        await until(lambda: looks[2:] == [["from elsewhere"]])


async def test_a_failed_look_undoes_only_itself_and_stops_whoever_keeps_it(tmp_path):
    def look(tx):
        if tx.run("UPDATE chores SET is_seen = 1").rowcount:
            raise ValueError("unreadable")

    async with kept(tmp_path, look) as (db, lookout, keeping):
        await db.write(adding("a", lookout))
        with pytest.raises(ValueError, match="unreadable"):
            await keeping
        assert [tuple(row) for row in await db.all("SELECT * FROM chores")] == [("a", 0)]
