CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    host TEXT NOT NULL,  -- the process that executes it
    state TEXT NOT NULL CHECK (state IN ('queued', 'ready', 'running', 'waiting', 'ended')),
    parent INTEGER,
    root INTEGER,  -- the run whose budget it shares; NULL for its own
    pool TEXT,
    pool_size INTEGER,
    work TEXT NOT NULL,  -- JSON: a `RunSpec`
    step INTEGER NOT NULL DEFAULT 0,  -- model answers so far
    attempts INTEGER NOT NULL DEFAULT 0,  -- starts since it last made progress
    ending TEXT,  -- its `Outcome`, once it has ended
    created_at REAL NOT NULL,
    ended_at REAL
);
CREATE UNIQUE INDEX one_live_run_a_session ON runs (session) WHERE state IN ('ready', 'running', 'waiting');
CREATE INDEX open_runs ON runs (host, id) WHERE state != 'ended';
CREATE INDEX runs_by_session ON runs (session, state);
CREATE INDEX runs_by_parent ON runs (parent) WHERE parent IS NOT NULL;
CREATE INDEX open_runs_by_caller ON runs (json_extract(work, '$.caller.id')) WHERE state != 'ended';
