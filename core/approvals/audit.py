"""The audit log: a row for each call that the guard flagged, with what became of it."""

from dataclasses import asdict, dataclass, fields
from enum import StrEnum

from core.storage.sqlite import Row, Tx


class Decision(StrEnum):
    PENDING = "pending"
    ONCE = "once"
    SESSION = "session"
    ALWAYS = "always"
    DENIED = "denied"  # by an admin
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"  # its run ended, or there was nobody to ask
    GRANTED = "granted"  # an earlier decision, or `command_allowlist`, covered it
    PASSED = "passed"  # by the model of smart mode
    WAIVED = "waived"  # asking is off
    BLOCKED = "blocked"  # by a setting
    REVOKED = "revoked"  # a grant was taken back


@dataclass(frozen=True)
class AuditEntry:
    id: str
    run: int
    call: str
    session: str
    caller: str
    fingerprint: str  # of what would run, where, and with whose rights
    subject: str  # with secrets masked
    directory: str
    reason: str  # a yes holds only while this does, since a link can give the same words another meaning
    grantable: bool
    decision: Decision
    decided_by: str  # a person, a setting or a grant
    at: float
    decided_at: float | None


def add(tx: Tx, entry: AuditEntry) -> None:
    names = [field.name for field in fields(AuditEntry)]
    marks = ", ".join("?" * len(names))
    tx.run(f"INSERT INTO approvals ({', '.join(names)}) VALUES ({marks})", *asdict(entry).values())


def get(tx: Tx, entry_id: str) -> AuditEntry | None:
    row = tx.one("SELECT * FROM approvals WHERE id = ?", entry_id)
    return from_row(row) if row else None


def find_request(tx: Tx, call: AuditEntry) -> AuditEntry | None:
    """The request that was made for exactly this call."""
    query = """
        SELECT a.* FROM approvals a JOIN questions USING (id)
        WHERE a.run = ? AND a.call = ? AND fingerprint = ? AND reason = ?
    """
    row = tx.one(query, call.run, call.call, call.fingerprint, call.reason)
    return from_row(row) if row else None


def list_pending(tx: Tx) -> list[AuditEntry]:
    query = "SELECT a.* FROM approvals a JOIN questions USING (id) WHERE decision = 'pending' ORDER BY at"
    return [from_row(row) for row in tx.all(query)]


def list_latest(tx: Tx, count: int) -> list[AuditEntry]:
    """Oldest first."""
    return [from_row(row) for row in reversed(tx.all("SELECT * FROM approvals ORDER BY rowid DESC LIMIT ?", count))]


def from_row(row: Row) -> AuditEntry:
    return AuditEntry(**{**row, "grantable": bool(row["grantable"]), "decision": Decision(row["decision"])})
