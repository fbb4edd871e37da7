-- The gateway's background commands whose end a session waits for. A row that is found at start was cut off.
CREATE TABLE watched_processes (
    id TEXT PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    label TEXT NOT NULL  -- the start of the command, with secrets masked
) WITHOUT ROWID;
