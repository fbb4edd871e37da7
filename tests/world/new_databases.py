"""New databases in the tests' own process are copies of one that the migrations made.

Running the migrations for each would be an eighth of a short test's work.
"""

import contextlib
import sqlite3
from functools import cache
from unittest import mock

import pytest

from core.storage.schema import _apply_migrations


@cache
def _new_database(schema):
    with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        _apply_migrations(connection, schema, after=0)
        return connection.serialize()


def _copy_or_migrate(connection, schema, *, after):
    if after:
        _apply_migrations(connection, schema, after=after)
        return
    connection.execute("PRAGMA journal_mode = WAL")
    with contextlib.closing(sqlite3.connect(":memory:")) as source:
        source.deserialize(_new_database(schema))
        source.backup(connection)


@pytest.fixture(scope="session", autouse=True)
def copied_databases():
    with mock.patch("core.storage.schema._apply_migrations", _copy_or_migrate):
        yield
