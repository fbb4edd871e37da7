"""A database of each released version, as the product wrote it. `python -m tests.fixtures.make` writes the newest."""

import contextlib
import gzip
import re
import sqlite3

import pytest

from core.base.errors import UserError
from core.cron import jobs
from core.runs import rows
from core.sessions import transcript
from core.storage import file_locks
from core.storage.schema import MAIN_SCHEMA, migrate
from tests.fixtures.make import SCHEMAS, counts, empty_tables, file_of
from tests.world.model import say

VERSIONS = [  # the newest version gets its fixture when it is released
    (schema, number)
    for schema in SCHEMAS
    for number in range(1, schema.version + 1)
    if number < schema.version or file_of(schema, number).exists()
]
each_version = pytest.mark.parametrize(
    ("schema", "version"), VERSIONS, ids=[f"{schema.name}-{number}" for schema, number in VERSIONS]
)


def open_fixture(schema, version, folder):
    (path := folder / f"{schema.name}.db").write_bytes(gzip.decompress(file_of(schema, version).read_bytes()))
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def definitions(database):
    """Return each table's and index's SQL, without comments and spacing."""
    found = database.execute("SELECT name, sql FROM sqlite_schema WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite%'")
    return {name: " ".join(re.sub("--.*", "", sql).split()) for name, sql in found}


@each_version
def test_a_versions_migrations_have_not_changed(schema, version, tmp_path):
    everything, later = list(schema.statements_after(0)), list(schema.statements_after(version))
    with contextlib.closing(sqlite3.connect(":memory:")) as fresh, open_fixture(schema, version, tmp_path) as kept:
        fresh.executescript("".join(everything[: len(everything) - len(later)]))
        assert definitions(fresh) == definitions(kept), "a change to the tables belongs in a new version"


@each_version
def test_it_is_upgraded_with_every_row(schema, version, tmp_path):
    with open_fixture(schema, version, tmp_path) as database:
        before = counts(database)
        assert not empty_tables(database)
        migrate(database, schema, tmp_path / f"{schema.name}.db")
        assert before.items() <= counts(database).items()
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []


@pytest.mark.platforms("telegram")
@pytest.mark.parametrize("version", sorted({number for _, number in VERSIONS}))
async def test_the_gateway_reads_it_all_and_goes_on(world, version):
    for schema in SCHEMAS:
        with open_fixture(schema, min(version, schema.version), world.home):
            pass
    for board in (await world.cli("kanban", "boards", "list", "--json")).json:
        for card in (await world.cli("kanban", "--board", board["slug"], "list", "--archived", "--json")).json:
            assert card["title"] in (await world.cli("kanban", "--board", board["slug"], "show", card["id"])).out
    world.configure(kanban={"dispatch_in_gateway": False})
    ana = world.admin()
    await world.start()

    def read_everything(tx):
        entries = [transcript.load(tx, session) for (session,) in tx.all("SELECT id FROM sessions")]
        runs = map(rows.from_row, tx.all("SELECT * FROM runs"))
        return sum(map(len, entries)), list(runs), list(map(jobs.from_row, tx.all("SELECT * FROM jobs")))

    assert all(await world.services.db.read(read_everything))
    await ana.sees("The gateway has restarted.")
    await ana.says("and wheat?")
    await ana.sees("OK.")
    assert any("黑麦" in request.text and "and wheat?" in request.last for request in world.model.requests)


@pytest.mark.platforms("telegram")
async def test_a_goal_in_flight_in_version_1_is_still_judged_and_its_spending_is_kept(world):
    with open_fixture(MAIN_SCHEMA, 1, world.home) as database:
        [(run, session)] = database.execute("SELECT id, session FROM runs WHERE work ->> 'about' = 'goal'")
        database.execute("UPDATE runs SET state = 'running', ending = NULL, ended_at = NULL WHERE id = ?", [run])
        database.execute("UPDATE goals SET run = ?, turns = 0 WHERE session = ?", [run, session])
        spent = database.execute("SELECT id, input, output FROM spending WHERE about = 'goal'").fetchall()
    world.configure(kanban={"dispatch_in_gateway": False})
    world.model.will(say("CONTINUE: the shelves"), say("DONE"), when=lambda request: "You check" in request.system)
    world.admin()
    ben = world.member()
    await world.start()

    await ben.sees("The goal is met.")
    assert any("the shelves" in request.last for request in world.model.requests)
    assert spent and set(spent) < set(world.rows("SELECT id, input, output FROM spending WHERE source = 'goal'"))
    assert world.rows("SELECT 1 FROM spending WHERE about = 'goal'") == []


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.name)
@pytest.mark.parametrize(("folder", "name"), [(".", "gateway"), (".", "dispatcher"), ("profiles/coder", "gateway")])
def test_it_is_not_upgraded_while_the_first_release_is_running(schema, folder, name, tmp_path):
    path = tmp_path / f"{schema.name}.db"
    with open_fixture(schema, 1, tmp_path) as database:
        with (
            file_locks.acquire(tmp_path / folder / f"run/{name}.lock", exclusive=True),
            pytest.raises(UserError, match=f"talaria {name} stop"),
        ):
            migrate(database, schema, path)
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        migrate(database, schema, path)
        assert database.execute("PRAGMA user_version").fetchone() == (schema.version,)
