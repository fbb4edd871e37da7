"""What every step of an import shares: where it reads and writes, what it did before, and what it has to report."""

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

HermesRecord = dict[str, Any]  # a row or an object of Hermes's; older versions lack some keys

CHANGED_HERE = Phrase("It is different here, and was kept as it is.")


class Fingerprints(NamedTuple):
    """A row of `imported`."""

    theirs: str
    ours: str


class ImportDecision(Enum):
    IMPORT = auto()
    NOTHING_NEW = auto()
    KEEP_OURS = auto()


def decide_import(earlier: Fingerprints | None, theirs: str, ours: str | None) -> ImportDecision:
    """`ours` is None for something that is not here."""
    if earlier and earlier.theirs == theirs:
        return ImportDecision.NOTHING_NEW
    return ImportDecision.IMPORT if ours == (earlier and earlier.ours) else ImportDecision.KEEP_OURS


def load_fingerprints(tx: Tx, kind: str, key: str) -> Fingerprints | None:
    row = tx.one("SELECT theirs, ours FROM imported WHERE kind = ? AND key = ?", kind, key)
    return Fingerprints(*row) if row else None


def load_all_fingerprints(tx: Tx, kind: str) -> dict[str, Fingerprints]:
    return {
        key: Fingerprints(*marks)
        for key, *marks in tx.all("SELECT key, theirs, ours FROM imported WHERE kind = ?", kind)
    }


def save_fingerprints(tx: Tx, kind: str, fingerprints: dict[str, Fingerprints]) -> None:
    tx.connection.executemany(
        "REPLACE INTO imported VALUES (?, ?, ?, ?)", ((kind, k, *v) for k, v in fingerprints.items())
    )


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass
class MigrationReport:
    imported: Counter[str] = field(default_factory=Counter)
    skipped: list[tuple[str, Text]] = field(default_factory=list)  # what, and why
    notes: list[Text] = field(default_factory=list)


@dataclass(frozen=True)
class Migration:
    """Of one profile."""

    source: Path
    home: Home  # the real one
    services: Services  # in a dry run, those of a stand-in for it
    scratch: Path
    report: MigrationReport
    progress: Progress

    @property
    def is_dry_run(self) -> bool:
        return self.services.home != self.home

    def report_skipped(self, what: object, why: Text) -> None:
        folder = self.home.path.relative_to(self.home.root)
        self.report.skipped.append((f"{folder}: {what}" if folder.parts else str(what), why))

    def should_import(self, what: object, verdict: ImportDecision) -> bool:
        if verdict is ImportDecision.KEEP_OURS:
            self.report_skipped(what, CHANGED_HERE)
        return verdict is ImportDecision.IMPORT

    def read_json(self, name: str | Path) -> HermesRecord:
        """A file that is missing is empty, and so is a damaged one, which is reported."""
        try:
            return dict(json.loads((self.source / name).read_bytes(), strict=False))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError) as error:
            self.report_skipped(name, unreadable_reason(error))
            return {}

    @contextlib.contextmanager
    def open_database(self, name: str | Path) -> Iterator[sqlite3.Connection]:
        """A private copy, whose rows are `Record`s. A missing file has no tables."""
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
    """No rows, if this version of Hermes lacks the table."""
    if has_table(database, table):
        yield from database.execute(f"SELECT * FROM {table} ORDER BY {order}")


def decode_json(column: str | None) -> Any:
    """None for JSON that is missing or damaged."""
    try:
        return json.loads(column or "")
    except ValueError:
        return None


def unreadable_reason(error: Exception) -> Text:
    return Phrase("It cannot be read: {cause}", cause=error.text if isinstance(error, UserError) else repr(error))
