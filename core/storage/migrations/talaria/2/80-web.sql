-- What the web chat shows. A message has its session's audience, and is erased with it.
CREATE TABLE web_messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    ref TEXT NOT NULL UNIQUE,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    version INTEGER NOT NULL DEFAULT 0,  -- how often it has been changed
    unread INTEGER NOT NULL,  -- a person's message that may not be in the inbox yet
    at REAL NOT NULL,
    body TEXT NOT NULL  -- JSON: a `StoredMessage`
);
CREATE INDEX web_messages_by_session ON web_messages (session, id, version);
CREATE INDEX unread_web_messages ON web_messages (id) WHERE unread;

-- Links that have not been used, and the browsers that are signed in.
CREATE TABLE web_sign_ins (
    hash TEXT PRIMARY KEY,  -- SHA-256 of the link's code or the browser's token
    kind TEXT NOT NULL CHECK (kind IN ('link', 'browser')),
    person TEXT NOT NULL,
    name TEXT NOT NULL,
    expires_at REAL NOT NULL
) WITHOUT ROWID;
