"""The audit log: one row for each tool call that needed a decision, and for each crossing of an audience."""

import json
import time
from dataclasses import asdict, dataclass, fields
from enum import StrEnum

from core.guard.rights import UNSANDBOXED, Right, RightKind, Rights
from core.platforms.audience import Audience
from core.platforms.types import Caller
from core.runs.questions import new_id
from core.storage.sqlite import Row, Tx


class Decision(StrEnum):
    """What happened to a flagged call. The values are stored."""

    PENDING = "pending"
    ONCE = "once"
    SESSION = "session"
    ROOM = "room"
    ALWAYS = "always"
    DENIED = "denied"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"  # its run ended, or there was nobody to ask
    GRANTED = "granted"  # an earlier decision, or `command_allowlist`, covered it
    PASSED = "passed"  # approved by the smart-mode model
    WAIVED = "waived"  # approval requests are turned off
    BLOCKED = "blocked"  # by a setting
    REVOKED = "revoked"  # a grant was revoked
    SHARED = "shared"  # a person shared something by command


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
    audience: str  # the run's
    rights: tuple[str, ...] = ()  # the keys of the rights that were asked for
    recipient: str = ""  # for a crossing: the key of the other audience, or a host
    holder: str = ""  # whom a grant would cover: `admins`, or one member

    @property
    def asked(self) -> Rights:
        return frozenset(map(Right.from_key, self.rights))

    @property
    def is_for_rights(self) -> bool:
        """Whether a grant would cover the rights in any command, rather than this exact call."""
        return bool(self.rights) and not self.reason and UNSANDBOXED not in self.asked

    @property
    def is_for_hosts(self) -> bool:
        return self.is_for_rights and all(right.kind is RightKind.HOST for right in self.asked)


def add(tx: Tx, entry: AuditEntry) -> None:
    names = [field.name for field in fields(AuditEntry)]
    placeholders = ", ".join("?" * len(names))
    values = asdict(entry) | {"rights": json.dumps(entry.rights)}
    tx.run(f"INSERT INTO approvals ({', '.join(names)}) VALUES ({placeholders})", *values.values())


def record_crossing(tx: Tx, by: Caller, what: str, source: Audience, to: Audience) -> None:
    """Record that a person shared something by command. `what` names it, without its contents."""
    now = time.time()
    entry = AuditEntry(
        id=new_id(),
        run=0,
        call="",
        session="",
        caller=by.id,
        fingerprint="",
        subject=what,
        directory="",
        reason="",
        grantable=False,
        decision=Decision.SHARED,
        decided_by=by.id,
        at=now,
        decided_at=now,
        audience=source.key,
        recipient=to.key,
    )
    add(tx, entry)


def get(tx: Tx, entry_id: str) -> AuditEntry | None:
    row = tx.one("SELECT * FROM approvals WHERE id = ?", entry_id)
    return from_row(row) if row else None


def find_request(tx: Tx, call: AuditEntry, *other_fingerprints: str) -> AuditEntry | None:
    """Return the request that was made for exactly this call, unless the guard now has a reason that it lacks."""
    query = "SELECT a.* FROM approvals a JOIN questions USING (id) WHERE a.run = ? AND a.call = ? AND instr(reason, ?)"
    requests = map(from_row, tx.all(query, call.run, call.call, call.reason))
    return next((each for each in requests if each.fingerprint in (call.fingerprint, *other_fingerprints)), None)


def list_pending(tx: Tx) -> list[AuditEntry]:
    """Return the approval requests that are waiting for an admin, oldest first."""
    query = "SELECT a.* FROM approvals a JOIN questions USING (id) WHERE decision = 'pending' ORDER BY at"
    return [from_row(row) for row in tx.all(query)]


def list_latest(tx: Tx, count: int) -> list[AuditEntry]:
    """Return the last `count` entries, oldest first."""
    return [from_row(row) for row in reversed(tx.all("SELECT * FROM approvals ORDER BY rowid DESC LIMIT ?", count))]


def from_row(row: Row) -> AuditEntry:
    decision, rights = Decision(row["decision"]), tuple(json.loads(row["rights"]))
    return AuditEntry(**{**row, "grantable": bool(row["grantable"]), "decision": decision, "rights": rights})
