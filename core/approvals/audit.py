"""The audit log: one row for each tool call that the guard flagged, with its decision."""

from dataclasses import asdict, dataclass, fields
from enum import StrEnum

from core.storage.sqlite import Row, Tx


class Decision(StrEnum):
    """What happened to a flagged call. The values are stored."""

    PENDING = "pending"
    ONCE = "once"
    SESSION = "session"
    ALWAYS = "always"
    DENIED = "denied"  # by an admin
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"  # its run ended, or there was nobody to ask
    GRANTED = "granted"  # an earlier decision, or `command_allowlist`, covered it
    PASSED = "passed"  # approved by the smart-mode model
    WAIVED = "waived"  # approval requests are turned off
    BLOCKED = "blocked"  # by a setting
    REVOKED = "revoked"  # a grant was revoked


@dataclass(frozen=True)
class AuditEntry:
    """A row of the `approvals` table. It also serves as the record of an approval request and of a grant."""

    id: str
    run: int
    call: str
    session: str
    caller: str
    fingerprint: str  # a hash of what would run, where, and with whose rights
    subject: str  # with secrets masked
    directory: str
    # An approval applies only while the reason is the same, because a symbolic link can change what a command does.
    reason: str
    grantable: bool
    decision: Decision
    decided_by: str  # a person, a setting or a grant
    at: float
    decided_at: float | None


def add(tx: Tx, entry: AuditEntry) -> None:
    names = [field.name for field in fields(AuditEntry)]
    placeholders = ", ".join("?" * len(names))
    tx.run(f"INSERT INTO approvals ({', '.join(names)}) VALUES ({placeholders})", *asdict(entry).values())


def get(tx: Tx, entry_id: str) -> AuditEntry | None:
    row = tx.one("SELECT * FROM approvals WHERE id = ?", entry_id)
    return from_row(row) if row else None


def find_request(tx: Tx, call: AuditEntry) -> AuditEntry | None:
    """Return the approval request that was made for exactly this call, if any."""
    query = """
        SELECT a.* FROM approvals a JOIN questions USING (id)
        WHERE a.run = ? AND a.call = ? AND fingerprint = ? AND reason = ?
    """
    row = tx.one(query, call.run, call.call, call.fingerprint, call.reason)
    return from_row(row) if row else None


def list_pending(tx: Tx) -> list[AuditEntry]:
    """Return the approval requests that are waiting for an admin, oldest first."""
    query = "SELECT a.* FROM approvals a JOIN questions USING (id) WHERE decision = 'pending' ORDER BY at"
    return [from_row(row) for row in tx.all(query)]


def list_latest(tx: Tx, count: int) -> list[AuditEntry]:
    """Return the last `count` entries, oldest first."""
    return [from_row(row) for row in reversed(tx.all("SELECT * FROM approvals ORDER BY rowid DESC LIMIT ?", count))]


def from_row(row: Row) -> AuditEntry:
    return AuditEntry(**{**row, "grantable": bool(row["grantable"]), "decision": Decision(row["decision"])})
