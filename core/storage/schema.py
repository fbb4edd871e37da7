"""Numbered, forward-only migrations.

Version N of a schema is the folder `migrations/NAME/N/`, whose SQL files run in the order of their names.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from core.base.errors import ConfigError, UserError
from core.base.home import Home
from core.storage.file_locks import is_locked, lock_folder


@dataclass(frozen=True)
class Schema:
    """One database's series of migrations. `application_id` marks a SQLite file as belonging to it."""

    name: str
    application_id: int

    @property
    def folder(self) -> Path:
        return Path(__file__).with_name("migrations") / self.name

    @property
    def version(self) -> int:
        """The latest version."""
        return max(int(entry.name) for entry in self.folder.iterdir())

    def statements_after(self, version: int) -> Iterator[str]:
        """Yield the SQL statements that upgrade a database from `version` to the latest version."""
        for number in range(version + 1, self.version + 1):
            for script in sorted((self.folder / str(number)).glob("*.sql")):
                statement = ""
                for line in script.read_text(encoding="utf-8").splitlines(keepends=True):
                    statement += line
                    if sqlite3.complete_statement(statement):
                        yield statement
                        statement = ""


MAIN_SCHEMA = Schema("talaria", int.from_bytes(b"TALA"))


def migrate(connection: sqlite3.Connection, schema: Schema, path: Path) -> None:
    """Upgrade a file in one transaction. Raise `ConfigError`, and change nothing, if it is newer or not Talaria's."""
    if _read_version(connection, schema, path) == schema.version:
        return
    # SQLite's own locks are not enough. Of two connections that switch to WAL together, one fails without waiting, and
    # a long migration would outlast the others' busy timeout.
    with lock_folder(path.parent):
        version = _read_version(connection, schema, path)  # another process may have just done the work
        if version < schema.version:
            _check_no_older_process(path)
            path.chmod(0o600)
            _apply_migrations(connection, schema, after=version)


def _check_no_older_process(path: Path) -> None:
    """Refuse to change tables under a process of version 0.1.0, which would then drop the messages that arrive.

    Only that version keeps these locks in `run`. The other profiles' processes count, because they share the board.
    """
    root = Home(path.parent)
    for home in map(root.for_profile, root.profiles()):
        for name in ("gateway", "dispatcher"):
            if is_locked(home.runtime / f"{name}.lock", exclusive=True):
                raise UserError(
                    "{path} needs an upgrade, and an older version is still running in {folder}. "
                    "Stop it first: `talaria {name} stop`, with that profile's `-p`.",
                    path=str(path),
                    folder=str(home.path),
                    name=name,
                )


def _apply_migrations(connection: sqlite3.Connection, schema: Schema, *, after: int) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("BEGIN IMMEDIATE")
    try:
        for statement in schema.statements_after(after):
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {schema.application_id}")
        connection.execute(f"PRAGMA user_version = {schema.version}")
        connection.execute("COMMIT")
    finally:
        connection.rollback()


def _read_version(connection: sqlite3.Connection, schema: Schema, path: Path) -> int:
    application_id, version, has_tables = connection.execute(
        "SELECT *, EXISTS (SELECT 1 FROM sqlite_schema) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application_id != schema.application_id and (application_id or has_tables):
        raise ConfigError(
            "{path} was not written by Talaria. If it is Hermes's, give Talaria a home of its own and run "
            "`talaria migrate hermes`.",
            path=str(path),
        )
    if version > schema.version:
        raise ConfigError("{path} was written by a newer Talaria. Upgrade to open it.", path=str(path))
    return int(version)
