CREATE TABLE paired (
    platform TEXT NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (platform, user)
) WITHOUT ROWID;

-- Strangers who wrote to the bot in the last hour.
CREATE TABLE pairing_requests (
    platform TEXT NOT NULL,
    user TEXT NOT NULL,
    name TEXT NOT NULL,
    chat TEXT NOT NULL,
    code TEXT,  -- NULL: too many others were waiting
    told_at REAL NOT NULL,
    expires_at REAL NOT NULL,
    PRIMARY KEY (platform, user)
) WITHOUT ROWID;

-- Wrong codes given to `pairing approve`.
CREATE TABLE pairing_misses (
    platform TEXT PRIMARY KEY,
    count INTEGER NOT NULL,
    at REAL NOT NULL
) WITHOUT ROWID;
