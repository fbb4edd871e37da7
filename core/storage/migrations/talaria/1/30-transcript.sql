CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    run INTEGER,
    kind TEXT NOT NULL,
    body TEXT NOT NULL,
    active INTEGER NOT NULL DEFAULT 1,  -- 0: out of the model's context, but still on record
    at REAL NOT NULL
);
CREATE INDEX entries_by_session ON entries (session, active, id);
