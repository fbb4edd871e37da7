-- One row for each model call. It outlives its session, so that deleting a session refunds no budget.
CREATE TABLE spending (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    profile TEXT NOT NULL,
    person TEXT NOT NULL,
    session TEXT NOT NULL,
    run INTEGER,
    source TEXT NOT NULL,
    about TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    dollars REAL  -- NULL where the price is not known
);
CREATE INDEX spending_by_time ON spending (at);
CREATE INDEX spending_by_session ON spending (session, run);
