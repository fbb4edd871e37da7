"""Any number of processes can open a new database, or one that needs an upgrade, at the same time."""

import contextlib
import json
import sqlite3
import subprocess
import sys

import pytest

from tests.world.gateways import PROJECT

PROCESSES = 6


@pytest.fixture(scope="module")
def openers():
    command = [sys.executable, "-m", "tests.world.database_opener"]
    options = {"cwd": PROJECT, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(PROCESSES)]


def open_together(openers, location, migrations, *, migration_seconds=0, lock_wait_seconds=30):
    """Return, for each process, the numbers of the migrations that it found applied."""
    line = json.dumps([str(location), str(migrations), migration_seconds, lock_wait_seconds])
    for opener in openers:
        print(line, file=opener.stdin, flush=True)
    return [json.loads(opener.stdout.readline()) for opener in openers]


def add_migration(migrations, number):
    (migrations / str(number)).mkdir(parents=True)
    script = f"CREATE TABLE IF NOT EXISTS applied (number BIGINT);\nINSERT INTO applied VALUES ({number});\n"
    (migrations / str(number) / "script.sql").write_text(script)


async def test_processes_create_one_database_together(openers, engine, tmp_path):
    add_migration(migrations := tmp_path / "migrations", 1)
    for attempt in range(3 if engine else 100):  # SQLite's race is short, so one attempt would seldom meet it
        if engine:
            await engine.empty()
        location = engine.url if engine else tmp_path / str(attempt) / "new.db"
        assert open_together(openers, location, migrations) == [[1]] * PROCESSES


async def test_processes_wait_for_an_upgrade_that_outlasts_the_lock_timeout(openers, engine, tmp_path):
    if engine:
        await engine.empty()
    location = engine.url if engine else tmp_path / "old.db"
    add_migration(migrations := tmp_path / "migrations", 1)
    assert open_together(openers[:1], location, migrations) == [[1]]
    add_migration(migrations, 2)
    with contextlib.ExitStack() as stack:
        if not engine:
            # The first and the last connection to a file lock it briefly, which the short timeout must not meet.
            stack.enter_context(contextlib.closing(sqlite3.connect(location))).execute("SELECT 1 FROM applied")
        found = open_together(openers, location, migrations, migration_seconds=0.5, lock_wait_seconds=0.1)
    assert found == [[1, 2]] * PROCESSES
