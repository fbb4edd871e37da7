"""Queries that read runs. Only the `RunQueue` and the `Runner` change a run's state."""

import json

from core.platforms.audience import Audience
from core.runs.run import Outcome, Run, RunSpec, RunState
from core.sessions import sessions
from core.storage import records
from core.storage.sqlite import Row, Tx

_IS_OPEN = "state IN ('queued', 'ready', 'running', 'waiting')"


def from_row(row: Row) -> Run:
    spec = records.load(RunSpec, row["work"])
    state = RunState(row["state"])
    return Run(row["id"], row["session"], state, spec, row["parent"], row["root"], row["step"], row["created_at"])


def get(tx: Tx, run_id: int) -> Run | None:
    row = tx.one("SELECT * FROM runs WHERE id = ?", run_id)
    return from_row(row) if row else None


def is_running(tx: Tx, run_id: int) -> bool:
    return bool(tx.value("SELECT state = 'running' FROM runs WHERE id = ?", run_id))


def caller_names(tx: Tx) -> dict[str, str]:
    """Return the latest name of everyone who has had a run, by id. This reads the whole table."""
    query = (
        "SELECT json_extract(work, '$.caller.id'), json_extract(work, '$.caller.name'), max(id) FROM runs GROUP BY 1"
    )
    return {person: name for person, name, _ in tx.all(query)}


def list_open(tx: Tx, session: str, limit: int = -1) -> list[Run]:
    """Return a session's runs that have not ended, oldest first."""
    query = f"SELECT * FROM runs WHERE session = ? AND {_IS_OPEN} ORDER BY id LIMIT ?"
    return [from_row(row) for row in tx.all(query, session, limit)]


def list_all_open(tx: Tx) -> list[Run]:
    """Return every run that has not ended, oldest first."""
    return sorted(map(from_row, tx.all("SELECT * FROM runs WHERE state != 'ended'")), key=lambda run: run.id)


def count_open(tx: Tx, session: str) -> int:
    count: int = tx.value(f"SELECT count(*) FROM runs WHERE session = ? AND {_IS_OPEN}", session)
    return count


def list_open_in_tree(tx: Tx, session: str) -> list[Run]:
    """Return the open runs of a session and of all its descendant sessions, parents first."""
    query = f"SELECT * FROM runs WHERE session IN (SELECT value FROM json_each(?)) AND {_IS_OPEN} ORDER BY id"
    return [from_row(row) for row in tx.all(query, json.dumps(sessions.with_descendants(tx, [session])))]


def latest_in(tx: Tx, session: str) -> Run | None:
    """Return a session's newest run, in any state."""
    return get(tx, tx.value("SELECT max(id) FROM runs WHERE session = ?", session))


def latest_of(tx: Tx, session: str, caller: str) -> Run | None:
    """Return one caller's newest run in a session, in any state."""
    query = "SELECT max(id) FROM runs WHERE session = ? AND json_extract(work, '$.caller.id') = ?"
    return get(tx, tx.value(query, session, caller))


def running_pools(tx: Tx, host: str) -> dict[int, str | None]:
    """Return the pool of each of the host's running runs, by the run's id."""
    # In one row, because the thread has to get the interpreter's lock back after each row that it reads.
    query = """
        SELECT json_group_array(json_array(id, pool)) FROM runs INDEXED BY running_runs
        WHERE host = ? AND state = 'running'
    """
    return dict(json.loads(tx.value(query, host)))


def list_startable(tx: Tx, host: str, per_pool: int) -> list[Row]:
    """Return the first runs of each pool that are next in their sessions, the one that has waited longest first.

    This steps through an index from pool to pool, so its cost does not grow with the length of the queue.
    """
    startable = """
        runs INDEXED BY startable_runs WHERE host = ? AND state IN ('queued', 'ready') AND startable_at IS NOT NULL
    """
    pools: list[str | None] = [None]
    while pool := tx.value(f"SELECT pool FROM {startable} AND pool > ? ORDER BY pool LIMIT 1", host, pools[-1] or ""):
        pools.append(pool)
    columns = "id, state, pool, pool_size, startable_at"
    query = f"SELECT {columns} FROM {startable} AND pool IS ? ORDER BY startable_at LIMIT ?"
    found = [row for pool in pools for row in tx.all(query, host, pool, per_pool)]
    return sorted(found, key=lambda row: (row["startable_at"], row["id"]))


def first_open_on(tx: Tx, host: str) -> int | None:
    """Return the id of the host's oldest run that has not ended."""
    run_id: int | None = tx.value("SELECT min(id) FROM runs WHERE host = ? AND state != 'ended'", host)
    return run_id


def hosts_with_open_runs(tx: Tx) -> set[str]:
    return {host for (host,) in tx.all("SELECT DISTINCT host FROM runs WHERE state != 'ended'")}


def last_outcome(tx: Tx, session: str, host: str) -> tuple[int, Outcome] | None:
    """Return the id and the outcome of the host's latest ended run in a session."""
    query = "SELECT id, ending FROM runs WHERE session = ? AND host = ? AND state = 'ended' ORDER BY id DESC LIMIT 1"
    row = tx.one(query, session, host)
    return (row["id"], Outcome(row["ending"])) if row else None


def spender_names(tx: Tx) -> dict[str, str]:
    """Return, by id, the latest name of each person who has paid for a model call."""
    query = """
        SELECT json_extract(work, '$.caller.id'), json_extract(work, '$.caller.name') FROM runs
        WHERE id IN (SELECT max(last_run) FROM spending_weeks WHERE about = '' GROUP BY person)
    """
    return {row[0]: row[1] for row in tx.all(query)}


def last_server(tx: Tx, audience: Audience) -> str:
    """Return the Discord server that an audience's latest run came from, or "" if it came from none."""
    query = """SELECT json_extract(work, '$.origin.server') FROM runs
        WHERE session IN (SELECT id FROM sessions WHERE audience = ?) ORDER BY id DESC LIMIT 1"""
    return tx.value(query, audience.key) or ""
