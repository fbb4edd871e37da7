-- A prompt that runs in a conversation's session whenever that has been idle for `minutes`.
CREATE TABLE heartbeats (
    session TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    work TEXT NOT NULL,  -- JSON: a `RunSpec`
    minutes INTEGER NOT NULL,
    next_at REAL  -- NULL while it is paused
);
CREATE INDEX due_heartbeats ON heartbeats (next_at) WHERE next_at IS NOT NULL;
