-- The subagents of one `delegate_task` call.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    call TEXT NOT NULL UNIQUE,
    parent INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    person TEXT NOT NULL,
    depth INTEGER NOT NULL,  -- 1 for the children of a run that is no subagent itself
    background INTEGER NOT NULL,  -- its results start a new turn; otherwise the parent waits for them
    room INTEGER NOT NULL,  -- the maximum length of each summary
    timeout REAL,  -- seconds for each child
    beats INTEGER NOT NULL DEFAULT 0,  -- heartbeats of the process that executes it
    created_at REAL NOT NULL,
    ended_at REAL
);
CREATE INDEX batches_by_parent ON batches (parent);
CREATE INDEX open_batches ON batches (person) WHERE ended_at IS NULL;

CREATE TABLE children (
    run INTEGER PRIMARY KEY,
    batch INTEGER NOT NULL REFERENCES batches ON DELETE CASCADE,
    position INTEGER NOT NULL,
    title TEXT NOT NULL,
    status TEXT,  -- NULL while it works
    result TEXT
);
CREATE INDEX children_by_batch ON children (batch, position);

CREATE TABLE goals (
    session TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    owner TEXT NOT NULL,
    text TEXT NOT NULL,
    run INTEGER,  -- the goal is paused unless this run is open
    turns INTEGER NOT NULL DEFAULT 0,
    met INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
