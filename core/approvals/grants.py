"""Decisions that stand. A grant covers one exact command in one directory, for the admins or for one member."""

import time
from dataclasses import replace

from core.approvals import audit
from core.approvals.audit import Decision, Entry
from core.chat.vocabulary import Caller
from core.refusal import Refusal
from core.runs.questions import new_id
from core.storage.sqlite import Tx

_SELECT = "SELECT a.* FROM grants g JOIN approvals a USING (id)"


def add(tx: Tx, entry: Entry) -> None:
    session = None if entry.decision is Decision.ALWAYS else entry.session
    tx.run("INSERT INTO grants VALUES (?, ?, ?)", entry.id, entry.fingerprint, session)


def covering(tx: Tx, call: Entry) -> Entry | None:
    """An admin's grant comes before the model's, since only that lifts the sandbox."""
    query = f"""
        {_SELECT} WHERE g.fingerprint = ?1 AND reason = ?2 AND coalesce(g.session, ?3) = ?3
        ORDER BY decision = 'passed' LIMIT 1
    """
    row = tx.one(query, call.fingerprint, call.reason, call.session)
    return audit.from_row(row) if row else None


def standing(tx: Tx) -> list[Entry]:
    return [audit.from_row(row) for row in tx.all(f"{_SELECT} ORDER BY a.at")]


def revoke(tx: Tx, grant_id: str, by: Caller) -> None:
    grant = audit.get(tx, grant_id)
    if grant is None or not tx.run("DELETE FROM grants WHERE id = ?", grant_id).rowcount:
        raise Refusal("There is no grant {id}. `approvals grants` lists them.", id=grant_id)
    now = time.time()
    audit.add(tx, replace(grant, id=new_id(), decision=Decision.REVOKED, decided_by=by.id, at=now, decided_at=now))
