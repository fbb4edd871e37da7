"""Grants: approvals that also apply to later calls in the same audience.

A grant covers either some rights, in any command, or one exact command. It is for the admins or for the one member who
asked, except that a host is open to everyone in the audience.
"""

import json
import time
from collections.abc import Sequence
from dataclasses import replace

from core.approvals import audit
from core.approvals.audit import AuditEntry, Decision
from core.base.errors import UserError
from core.guard.rights import Rights
from core.platforms.audience import TEAM
from core.platforms.types import Caller
from core.runs.execution import Execution
from core.runs.questions import new_id
from core.services import Services
from core.storage.notifier import Notifier
from core.storage.sqlite import Tx

_SELECT = "SELECT a.* FROM grants g JOIN approvals a USING (id)"


def notifier(services: Services) -> Notifier:
    """Return the notifier that tells every process of this profile that a grant was revoked."""
    return Notifier(services.home.runtime / "grants")


def holder_of(caller: Caller) -> str:
    return "admins" if caller.is_admin else caller.id


def add(tx: Tx, entry: AuditEntry) -> None:
    """Store a grant for the entry's session or audience. Only "always" for a host applies in every audience."""
    session = None if entry.decision in (Decision.ROOM, Decision.ALWAYS) else entry.session
    audience = TEAM.key if entry.decision is Decision.ALWAYS and entry.is_for_hosts else entry.audience
    query = "INSERT INTO grants (id, fingerprint, session, audience) VALUES (?, ?, ?, ?)"
    tx.run(query, entry.id, entry.fingerprint, session, audience)


def standing_rights(tx: Tx, execution: Execution) -> Rights:
    """Return the rights that every call of this run has."""
    holder = holder_of(execution.caller)
    return frozenset(
        right
        for grant in _list_applying(tx, execution)
        if grant.is_for_rights and (grant.is_for_hosts or grant.holder == holder)
        for right in grant.asked
    )


def approved_rights(tx: Tx, run_id: int) -> Rights:
    """Return the rights that a run's own calls were allowed, except by a grant that has since been revoked."""
    query = """
        SELECT * FROM approvals WHERE run = ? AND (
            decision IN ('once', 'waived') OR id IN (SELECT id FROM grants) OR decision = 'granted'
            AND (decided_by NOT LIKE 'grant %' OR decided_by IN (SELECT 'grant ' || id FROM grants))
        )
    """
    return frozenset(right for row in tx.all(query, run_id) for right in audit.from_row(row).asked)


def revoked_rights(tx: Tx) -> Rights:
    """Return the rights of every grant that has been revoked. Another grant may give one of them too."""
    rows = tx.all("SELECT * FROM approvals WHERE decision = 'revoked'")
    return frozenset(right for row in rows for right in audit.from_row(row).asked)


def find_for_call(tx: Tx, execution: Execution, fingerprints: Sequence[str], reason: str) -> AuditEntry | None:
    """Return a grant for this exact call, unless the guard now has a reason against it that the grant lacks."""
    matching = (grant for grant in _list_applying(tx, execution) if grant.fingerprint in fingerprints)
    return next((grant for grant in matching if reason in grant.reason), None)


def list_all(tx: Tx) -> list[AuditEntry]:
    return [audit.from_row(row) for row in tx.all(f"{_SELECT} ORDER BY a.at")]


def revoke(tx: Tx, grant_id: str, by: Caller) -> None:
    """Delete a grant, and record that in the audit log."""
    grant = audit.get(tx, grant_id)
    if grant is None or not tx.run("DELETE FROM grants WHERE id = ?", grant_id).rowcount:
        raise UserError("There is no grant {id}. `approvals grants` lists them.", id=grant_id)
    now = time.time()
    audit.add(tx, replace(grant, id=new_id(), decision=Decision.REVOKED, decided_by=by.id, at=now, decided_at=now))


def _list_applying(tx: Tx, execution: Execution) -> list[AuditEntry]:
    audiences = json.dumps([audience.key for audience in execution.audience.readable])
    query = f"{_SELECT} WHERE g.audience IN (SELECT value FROM json_each(?1)) AND coalesce(g.session, ?2) = ?2"
    return [audit.from_row(row) for row in tx.all(query, audiences, execution.payer.session)]
