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

from core.home import Home
from core.refusal import Refusal
from core.services import Services
from core.storage.snapshot import snapshot
from core.storage.sqlite import Tx
from core.text import Phrase, Text
from gateway.progress import Progress

Record = dict[str, Any]  # a row or an object of Hermes's; older versions lack some keys

CHANGED_HERE = Phrase("It is different here, and was kept as it is.")


class Marks(NamedTuple):
    """A row of `imported`."""

    theirs: str
    ours: str


class Verdict(Enum):
    BRING = auto()
    NOTHING_NEW = auto()
    KEEP_OURS = auto()


def judge(earlier: Marks | None, theirs: str, ours: str | None) -> Verdict:
    """`ours` is None for something that is not here."""
    if earlier and earlier.theirs == theirs:
        return Verdict.NOTHING_NEW
    return Verdict.BRING if ours == (earlier and earlier.ours) else Verdict.KEEP_OURS


def recall(tx: Tx, kind: str, key: str) -> Marks | None:
    row = tx.one("SELECT theirs, ours FROM imported WHERE kind = ? AND key = ?", kind, key)
    return Marks(*row) if row else None


def recall_all(tx: Tx, kind: str) -> dict[str, Marks]:
    return {key: Marks(*marks) for key, *marks in tx.all("SELECT key, theirs, ours FROM imported WHERE kind = ?", kind)}


def remember(tx: Tx, kind: str, marks: dict[str, Marks]) -> None:
    tx.connection.executemany("REPLACE INTO imported VALUES (?, ?, ?, ?)", ((kind, k, *v) for k, v in marks.items()))


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass
class Report:
    brought: Counter[str] = field(default_factory=Counter)
    left: list[tuple[str, Text]] = field(default_factory=list)  # what, and why
    notes: list[Text] = field(default_factory=list)


@dataclass(frozen=True)
class Move:
    """Of one profile."""

    source: Path
    home: Home  # the real one
    services: Services  # in a dry run, those of a stand-in for it
    scratch: Path
    report: Report
    progress: Progress

    @property
    def is_dry(self) -> bool:
        return self.services.home != self.home

    def leave(self, what: object, why: Text) -> None:
        folder = self.home.path.relative_to(self.home.root)
        self.report.left.append((f"{folder}: {what}" if folder.parts else str(what), why))

    def should_bring(self, what: object, verdict: Verdict) -> bool:
        if verdict is Verdict.KEEP_OURS:
            self.leave(what, CHANGED_HERE)
        return verdict is Verdict.BRING

    def read_json(self, name: str | Path) -> Record:
        """A file that is missing is empty, and so is a damaged one, which is reported."""
        try:
            return dict(json.loads((self.source / name).read_bytes(), strict=False))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError) as error:
            self.leave(name, unreadable(error))
            return {}

    @contextlib.contextmanager
    def database(self, name: str | Path) -> Iterator[sqlite3.Connection]:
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
            raise Refusal("Cannot read {path}: {cause}.", path=str(path), cause=str(error)) from error
        finally:
            copy.unlink(missing_ok=True)


def has_table(database: sqlite3.Connection, table: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_schema WHERE name = ?", [table]).fetchall())


def rows_of(database: sqlite3.Connection, table: str, order: str = "rowid") -> Iterator[Record]:
    """No rows, if this version of Hermes lacks the table."""
    if has_table(database, table):
        yield from database.execute(f"SELECT * FROM {table} ORDER BY {order}")


def decoded(column: str | None) -> Any:
    """None for JSON that is missing or damaged."""
    try:
        return json.loads(column or "")
    except ValueError:
        return None


def unreadable(error: Exception) -> Text:
    return Phrase("It cannot be read: {cause}", cause=error.text if isinstance(error, Refusal) else repr(error))
