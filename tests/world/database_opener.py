"""A program that opens a database for each line of its input, and prints what it finds there or why it failed.

Each line is a JSON list: the database's path or PostgreSQL URL, the folder of its migrations, how many seconds a
migration takes, and how many seconds to wait for a database lock. Tests start several and send them the same line.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from core.storage import postgres, sqlite
from core.storage.dialect import SqliteStore, fetch_column
from core.storage.notifier import Notifier
from core.storage.schema import Schema


def slow_schema(migrations, seconds):
    class SlowSchema(Schema):
        folder = migrations

        def statements_after(self, version):
            if version < self.version:
                time.sleep(seconds)
            return super().statements_after(version)

    return SlowSchema("kanban", 1)


async def applied_migrations(location, migrations, migration_seconds, lock_wait_seconds):
    sqlite.LOCK_WAIT_SECONDS = postgres.LOCK_WAIT_SECONDS = lock_wait_seconds
    schema = slow_schema(Path(migrations), migration_seconds)
    if location.startswith("postgresql:"):
        store = postgres.PostgresStore(location, schema)
    else:
        store = SqliteStore(Path(location), schema, Notifier(Path(location).with_name("run")))
    try:
        return await store.read(lambda tx: fetch_column(tx, "SELECT number FROM applied ORDER BY number"))
    except Exception as error:
        return repr(error)
    finally:
        await store.close()


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(asyncio.run(applied_migrations(*json.loads(line)))), flush=True)
