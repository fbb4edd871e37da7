-- Since when a run has been next in its session. NULL while another run is ahead of it.
ALTER TABLE runs ADD COLUMN startable_at REAL;

UPDATE runs SET startable_at = created_at
WHERE state IN ('ready', 'running', 'waiting')
OR id IN (SELECT min(id) FROM runs WHERE state = 'queued' GROUP BY session, host);

CREATE INDEX startable_runs ON runs (host, pool, startable_at)
WHERE state IN ('queued', 'ready') AND startable_at IS NOT NULL;
CREATE INDEX running_runs ON runs (host, pool) WHERE state = 'running';

-- When a firing whose model was unavailable is tried again.
ALTER TABLE firings ADD COLUMN retry_at REAL;
CREATE INDEX firings_by_retry ON firings (retry_at) WHERE retry_at IS NOT NULL;

-- The removed jobs that left undelivered output behind, so that erasing the owner can find it.
CREATE TABLE removed_jobs (id TEXT NOT NULL, owner TEXT NOT NULL, PRIMARY KEY (owner, id)) WITHOUT ROWID;
