CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    platform TEXT NOT NULL,
    slot TEXT NOT NULL,
    parcel TEXT NOT NULL,  -- JSON: an `OutboxMessage`
    failure TEXT,  -- why it could not be delivered; a delivered row is deleted
    at REAL NOT NULL
);
CREATE INDEX outbox_by_slot ON outbox (slot);

-- The platform messages that show each slot.
CREATE TABLE shown (
    slot TEXT NOT NULL,
    part INTEGER NOT NULL,
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    ref TEXT,  -- NULL: a send has started, and its result is unknown
    sends INTEGER NOT NULL DEFAULT 1,  -- how many copies may have arrived
    streaming INTEGER NOT NULL DEFAULT 0,  -- a native stream that has not been ended
    at REAL NOT NULL,
    PRIMARY KEY (slot, part)
) WITHOUT ROWID;
CREATE INDEX shown_by_message ON shown (platform, chat, ref);
