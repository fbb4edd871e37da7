-- What came from Hermes. A row outlives its subject, so that a second import brings back nothing that was removed.
CREATE TABLE imported (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    theirs TEXT NOT NULL,  -- marks of how it then stood there,
    ours TEXT NOT NULL,  -- and here
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
