CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    body TEXT NOT NULL,
    paused INTEGER NOT NULL DEFAULT 0,
    fired INTEGER NOT NULL DEFAULT 0,
    next_at REAL,  -- NULL if it is paused or has no time left
    planned_at REAL NOT NULL,  -- when `next_at` was worked out,
    zone TEXT NOT NULL  -- and under which `timezone`
);
CREATE INDEX jobs_by_owner ON jobs (owner);
CREATE INDEX jobs_by_time ON jobs (next_at) WHERE next_at IS NOT NULL;
CREATE INDEX jobs_by_plan ON jobs (planned_at) WHERE next_at IS NOT NULL;
CREATE INDEX jobs_by_zone ON jobs (zone) WHERE next_at IS NOT NULL;

CREATE TABLE firings (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job TEXT NOT NULL REFERENCES jobs ON DELETE CASCADE,
    due REAL NOT NULL,
    run INTEGER UNIQUE,
    session TEXT,
    script TEXT CHECK (script IN ('started', 'ended')),
    outcome TEXT,  -- NULL until it ends
    output TEXT,  -- its answer, or why there is none
    failure TEXT,  -- what went wrong, with or without an answer
    unsent INTEGER,  -- its messages that no platform has accepted; NULL if it had none to send
    refusal TEXT,  -- why one of them could not be delivered
    ended_at REAL,
    UNIQUE (job, due)
);
