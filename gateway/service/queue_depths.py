"""Counts a profile's unfinished events, runs and outbox messages."""

from core.storage.sqlite import Tx

# The last condition changes no count. It lets SQLite use the partial index of open runs.
_QUERY = """
SELECT (SELECT count(*) FROM inbox WHERE state != 'done') AS inbox,
    count(*) FILTER (WHERE state IN ('queued', 'ready')) AS queued,
    count(*) FILTER (WHERE state = 'running') AS running,
    count(*) FILTER (WHERE state = 'waiting') AS waiting,
    (SELECT count(*) FROM outbox WHERE failure IS NULL) AS outbox,
    (SELECT count(*) FROM outbox WHERE failure IS NOT NULL) AS undeliverable
FROM runs WHERE state != 'ended'
"""


def queue_depths(tx: Tx) -> dict[str, int]:
    return dict(tx.all(_QUERY)[0])
