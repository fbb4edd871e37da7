CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    platform TEXT NOT NULL,
    slot TEXT NOT NULL,
    parcel TEXT NOT NULL,
    failure TEXT,  -- why the platform will never take it; a delivered row is deleted
    at REAL NOT NULL
);
CREATE INDEX outbox_by_slot ON outbox (slot);

-- The messages that stand in a chat for each slot.
CREATE TABLE shown (
    slot TEXT NOT NULL,
    part INTEGER NOT NULL,
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    ref TEXT,  -- NULL: a send has begun, and nobody knows how it ended
    sends INTEGER NOT NULL DEFAULT 1,  -- how many may have landed
    streaming INTEGER NOT NULL DEFAULT 0,  -- a native stream that has not been ended
    at REAL NOT NULL,
    PRIMARY KEY (slot, part)
) WITHOUT ROWID;
CREATE INDEX shown_by_message ON shown (platform, chat, ref);
