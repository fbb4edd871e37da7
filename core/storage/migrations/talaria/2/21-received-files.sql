-- Who sent each file that is kept under `audiences/`.
CREATE TABLE received_files (
    path TEXT PRIMARY KEY,  -- relative to the home
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    sender TEXT NOT NULL,  -- a person's id, or only the name of a quoted message's author
    received_at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX received_files_by_session ON received_files (session);
