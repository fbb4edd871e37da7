"""Grants: approvals that also apply to later calls.

A grant covers one exact command in one directory, either for the admins or for one member.
"""

import time
from dataclasses import replace

from core.approvals import audit
from core.approvals.audit import AuditEntry, Decision
from core.base.errors import UserError
from core.platforms.types import Caller
from core.runs.questions import new_id
from core.storage.sqlite import Tx

_SELECT = "SELECT a.* FROM grants g JOIN approvals a USING (id)"


def add(tx: Tx, entry: AuditEntry) -> None:
    """Store a grant. It is limited to the entry's session, unless the decision was "always"."""
    session = None if entry.decision is Decision.ALWAYS else entry.session
    tx.run("INSERT INTO grants VALUES (?, ?, ?)", entry.id, entry.fingerprint, session)


def find_for_call(tx: Tx, call: AuditEntry) -> AuditEntry | None:
    """Return a grant that covers this call, if any.

    A grant with no session applies to every session. An admin's grant is preferred to the smart-mode model's, because
    only an admin's lets the command leave the sandbox.
    """
    query = f"""
        {_SELECT} WHERE g.fingerprint = ?1 AND reason = ?2 AND coalesce(g.session, ?3) = ?3
        ORDER BY decision = 'passed' LIMIT 1
    """
    row = tx.one(query, call.fingerprint, call.reason, call.session)
    return audit.from_row(row) if row else None


def list_all(tx: Tx) -> list[AuditEntry]:
    return [audit.from_row(row) for row in tx.all(f"{_SELECT} ORDER BY a.at")]


def revoke(tx: Tx, grant_id: str, by: Caller) -> None:
    """Delete a grant, and record that in the audit log."""
    grant = audit.get(tx, grant_id)
    if grant is None or not tx.run("DELETE FROM grants WHERE id = ?", grant_id).rowcount:
        raise UserError("There is no grant {id}. `approvals grants` lists them.", id=grant_id)
    now = time.time()
    audit.add(tx, replace(grant, id=new_id(), decision=Decision.REVOKED, decided_by=by.id, at=now, decided_at=now))
