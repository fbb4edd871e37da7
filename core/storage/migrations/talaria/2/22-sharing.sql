-- What `/share` has shown and its caller has not yet confirmed.
CREATE TABLE pending_shares (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    person TEXT NOT NULL,
    audience TEXT NOT NULL,  -- where it was shown
    request TEXT NOT NULL,  -- JSON: a `ShareRequest`
    digest TEXT NOT NULL,  -- of what was shown
    created_at REAL NOT NULL
);

-- What is left to do for a home that Talaria 0.1 wrote. Each row is deleted when its step is done.
CREATE TABLE upgrade_steps (name TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO upgrade_steps SELECT value FROM json_each('["move_files", "tell_admins"]')
WHERE EXISTS (SELECT 1 FROM sessions);
