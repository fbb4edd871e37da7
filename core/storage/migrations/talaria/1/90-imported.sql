-- What came from Hermes. A row outlives its subject, so that a second import brings back nothing that was removed.
CREATE TABLE imported (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    theirs TEXT NOT NULL,  -- its fingerprint in Hermes at the time of the import,
    ours TEXT NOT NULL,  -- and its fingerprint in Talaria
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;
