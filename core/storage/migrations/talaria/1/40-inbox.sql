CREATE TABLE inbox (
    id INTEGER PRIMARY KEY,
    platform TEXT NOT NULL,
    event TEXT NOT NULL,
    chat TEXT NOT NULL DEFAULT '',
    message TEXT NOT NULL DEFAULT '',  -- its ref, which keeps it out of what others are shown of the room
    conversation TEXT NOT NULL DEFAULT '',
    state TEXT NOT NULL CHECK (state IN ('stored', 'begun', 'done')),
    body TEXT,  -- dropped once done; the row stays to recognise a redelivery
    at REAL NOT NULL,
    UNIQUE (platform, event)
);
CREATE INDEX open_events ON inbox (conversation) WHERE state != 'done';
CREATE INDEX inbox_by_message ON inbox (message);

-- What an adapter must remember across restarts, such as how far it has read.
CREATE TABLE adapter_notes (
    platform TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (platform, key)
) WITHOUT ROWID;
