"""Version 2 of the board gives each card an audience that is no wider than its readers were."""

import shutil
from contextlib import asynccontextmanager

from core.kanban.service import BOARDS
from core.storage.dialect import SqliteStore, fetch_column, insert
from core.storage.notifier import Notifier
from core.storage.postgres import PostgresStore
from core.storage.schema import Schema

THREAD = {"platform": "discord", "chat": "8", "thread": "9", "direct": False, "live": True}
# The `chat` and `direct` of a card of Ben's in version 1, its subscription, and its audience in version 2.
CARDS = {
    "terminal": ("", True, None, "person:discord:ben"),
    "no chat": ("", False, None, "person:discord:ben"),
    "private": ("discord:7", True, None, "person:discord:ben"),
    "private, and followed in a thread": ("discord:7", True, THREAD, "person:discord:ben"),
    "channel": ("discord:8", False, THREAD | {"thread": ""}, "room:discord:8"),
    "channel, and followed in a thread": ("discord:8", False, THREAD | {"live": False}, "room:discord:8"),
    "thread that may be private": ("discord:8", False, THREAD, "room:discord:8:9"),
    "public thread": ("slack:8", False, THREAD | {"platform": "slack"}, "room:slack:8"),
}


async def test_no_card_is_lost_or_gets_more_readers(engine, tmp_path):
    shutil.copytree(BOARDS.folder / "1", tmp_path / "migrations/1")

    class VersionOne(Schema):
        folder = tmp_path / "migrations"

    def open_store(schema):
        if engine:
            return PostgresStore(engine.url, schema)
        return SqliteStore(tmp_path / "kanban.db", schema, Notifier(tmp_path / "run"))

    async def fill(tx):
        for name, (chat, direct, subscription, _) in CARDS.items():
            card = {"id": name, "board": "default", "title": name, "status": "todo", "created_at": 1}
            await insert(tx, "cards", **card, owner="discord:ben", chat=chat, direct=direct)
            if subscription:
                await insert(tx, "subscriptions", card=name, created_at=1, **subscription)

    if engine:
        await engine.empty()
    async with closing(open_store(VersionOne(BOARDS.name, BOARDS.application_id))) as store:
        await store.write(fill)
    async with closing(open_store(BOARDS)) as store:
        cards = await store.read(lambda tx: tx.all("SELECT id, audience FROM cards"))
        threads = await store.read(lambda tx: fetch_column(tx, "SELECT card FROM subscriptions WHERE private_thread"))
    assert dict(map(tuple, cards)) == {name: audience for name, (*_, audience) in CARDS.items()}
    assert threads == ["thread that may be private"]


@asynccontextmanager
async def closing(store):
    try:
        yield store
    finally:
        await store.close()
