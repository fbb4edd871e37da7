"""Reading runs. Only the `Runner` changes their state."""

from core.runs.run import Run, State, Work
from core.storage import records
from core.storage.sqlite import Row, Tx


def from_row(row: Row) -> Run:
    work = records.load(Work, row["work"])
    state = State(row["state"])
    return Run(row["id"], row["session"], state, work, row["parent"], row["root"], row["step"], row["created_at"])


def get(tx: Tx, run_id: int) -> Run | None:
    row = tx.one("SELECT * FROM runs WHERE id = ?", run_id)
    return from_row(row) if row else None


def open_in(tx: Tx, session: str) -> list[Run]:
    """Oldest first."""
    query = "SELECT * FROM runs WHERE session = ? AND state IN ('queued', 'ready', 'running', 'waiting') ORDER BY id"
    return [from_row(row) for row in tx.all(query, session)]


def open_under(tx: Tx, session: str) -> list[Run]:
    """The open runs of a session and of every session that descends from it, parents first."""
    query = """
        WITH RECURSIVE family (id) AS (SELECT ? UNION SELECT s.id FROM sessions s JOIN family f ON s.parent = f.id)
        SELECT * FROM runs WHERE session IN family AND state IN ('queued', 'ready', 'running', 'waiting') ORDER BY id
    """
    return [from_row(row) for row in tx.all(query, session)]
