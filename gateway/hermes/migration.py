"""What all the steps of an import share: its source and target, its report, and fingerprints of earlier imports."""

import contextlib
import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from core.base.errors import UserError
from core.base.home import Home
from core.base.text import Phrase, Text
from core.services import Services
from core.storage.snapshot import snapshot
from core.storage.sqlite import Tx
from gateway.tty.progress import Progress

HermesRecord = dict[str, Any]  # a Hermes row or JSON object; older versions lack some keys

CHANGED_HERE = Phrase("It is different here, and was kept as it is.")


class Fingerprints(NamedTuple):
    """A row of `imported`: the state of one item in Hermes (`theirs`) and here (`ours`) when it was last imported."""

    theirs: str
    ours: str


class ImportDecision(Enum):
    """What to do with one item: a file, session, job or card."""

    IMPORT = auto()
    NOTHING_NEW = auto()
    KEEP_OURS = auto()


def decide_import(previous: Fingerprints | None, theirs: str, ours: str | None) -> ImportDecision:
    """Import an item if it changed in Hermes and not here. `ours` is None if Talaria does not have it."""
    if previous and previous.theirs == theirs:
        return ImportDecision.NOTHING_NEW
    ours_after_last_import = previous.ours if previous else None
    return ImportDecision.IMPORT if ours == ours_after_last_import else ImportDecision.KEEP_OURS


def load_fingerprints(tx: Tx, kind: str, key: str) -> Fingerprints | None:
    row = tx.one("SELECT theirs, ours FROM imported WHERE kind = ? AND key = ?", kind, key)
    return Fingerprints(*row) if row else None


def load_all_fingerprints(tx: Tx, kind: str) -> dict[str, Fingerprints]:
    rows = tx.all("SELECT key, theirs, ours FROM imported WHERE kind = ?", kind)
    return {key: Fingerprints(theirs, ours) for key, theirs, ours in rows}


def save_fingerprints(tx: Tx, kind: str, fingerprints: dict[str, Fingerprints]) -> None:
    tx.connection.executemany(
        "REPLACE INTO imported VALUES (?, ?, ?, ?)", ((kind, key, *pair) for key, pair in fingerprints.items())
    )


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass
class MigrationReport:
    """What an import did, for the user to read."""

    imported: Counter[str] = field(default_factory=Counter)
    skipped: list[tuple[str, Text]] = field(default_factory=list)  # what, and why
    notes: list[Text] = field(default_factory=list)


@dataclass(frozen=True)
class Migration:
    """The import of one profile."""

    source: Path
    home: Home  # Talaria's real home, even in a dry run
    services: Services  # in a dry run, those of a temporary copy of the home
    scratch: Path
    report: MigrationReport
    progress: Progress

    @property
    def is_dry_run(self) -> bool:
        return self.services.home != self.home

    def report_skipped(self, what: object, reason: Text) -> None:
        folder = self.home.path.relative_to(self.home.root)
        self.report.skipped.append((f"{folder}: {what}" if folder.parts else str(what), reason))

    def should_import(self, what: object, decision: ImportDecision) -> bool:
        """Whether to import an item. One that is kept because it was changed here is reported."""
        if decision is ImportDecision.KEEP_OURS:
            self.report_skipped(what, CHANGED_HERE)
        return decision is ImportDecision.IMPORT

    def read_json(self, name: str | Path) -> HermesRecord:
        """Read a JSON object from the Hermes home. A missing or damaged file is empty; a damaged one is reported."""
        try:
            return dict(json.loads((self.source / name).read_bytes(), strict=False))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError) as error:
            self.report_skipped(name, unreadable_reason(error))
            return {}

    @contextlib.contextmanager
    def open_database(self, name: str | Path) -> Iterator[sqlite3.Connection]:
        """Open a private copy of a Hermes database, with `HermesRecord` rows. A missing file has no tables."""
        path, copy = self.source / name, self.scratch / "hermes.db"
        self.progress(Phrase("Reading {name}…", name=str(name)))
        if path.exists():
            snapshot(path, copy)
        try:
            with contextlib.closing(sqlite3.connect(copy, check_same_thread=False)) as connection:
                connection.text_factory = lambda data: data.decode(errors="replace")
                connection.row_factory = lambda cursor, row: {
                    column[0]: value for column, value in zip(cursor.description, row, strict=True)
                }
                yield connection
        except sqlite3.DatabaseError as error:
            raise UserError("Cannot read {path}: {cause}.", path=str(path), cause=str(error)) from error
        finally:
            copy.unlink(missing_ok=True)


def has_table(database: sqlite3.Connection, table: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [table]).fetchall())


def read_rows(database: sqlite3.Connection, table: str, order: str = "rowid") -> Iterator[HermesRecord]:
    """Yield a table's rows, or none if this version of Hermes lacks the table."""
    if has_table(database, table):
        yield from database.execute(f"SELECT * FROM {table} ORDER BY {order}")


def decode_json(column: str | None) -> Any:
    """Decode a JSON column. Returns None if it is empty or damaged."""
    try:
        return json.loads(column or "")
    except ValueError:
        return None


def unreadable_reason(error: Exception) -> Text:
    return Phrase("It cannot be read: {cause}", cause=error.text if isinstance(error, UserError) else repr(error))
