-- What the MCP SDK stores for a sign-in: tokens, client registrations, and flows that have not finished.
CREATE TABLE mcp_oauth (
    key TEXT PRIMARY KEY,
    owner TEXT NOT NULL,  -- the key of the audience whose sign-in it is
    server TEXT NOT NULL,
    url TEXT NOT NULL,
    kind TEXT NOT NULL,
    value TEXT NOT NULL,
    expires_at REAL
);
CREATE INDEX mcp_oauth_by_owner ON mcp_oauth (owner, server);

-- Sign-in links that have been given out, and the one person who may finish each.
CREATE TABLE mcp_links (
    state TEXT PRIMARY KEY,  -- OAuth's `state` parameter
    person TEXT NOT NULL,
    owner TEXT NOT NULL,
    profile TEXT NOT NULL,
    server TEXT NOT NULL,
    UNIQUE (person, owner, server)
);

-- The questions that a sign-in answers.
CREATE TABLE mcp_waits (
    question TEXT PRIMARY KEY REFERENCES questions ON DELETE CASCADE,
    person TEXT NOT NULL,
    audience TEXT NOT NULL,  -- the run's
    profile TEXT NOT NULL,
    server TEXT NOT NULL
);
