CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    conversation TEXT,  -- NULL for the sessions of subagents, cards and jobs
    owner TEXT NOT NULL,
    direct INTEGER NOT NULL,  -- held in private, so not to be offered in a group
    title TEXT,
    parent TEXT REFERENCES sessions ON DELETE SET NULL,
    options TEXT NOT NULL DEFAULT '{}',
    created_at REAL NOT NULL,
    active_at REAL NOT NULL
);
CREATE INDEX sessions_by_owner ON sessions (owner, active_at);
CREATE INDEX sessions_by_conversation ON sessions (conversation) WHERE conversation IS NOT NULL;
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;

CREATE TABLE conversations (
    key TEXT PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE
) WITHOUT ROWID;
CREATE INDEX conversations_by_session ON conversations (session);
