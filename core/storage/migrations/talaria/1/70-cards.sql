-- No transaction spans this database and the board's. These rows carry a change from one to the other.

-- The run that works on each attempt at a card. The row goes once the board knows how the run ended.
CREATE TABLE card_workers (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    board TEXT NOT NULL,
    card TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    cause TEXT  -- why the run ended without an answer
);

-- Sessions that a planned stop cut off. The card's next worker here carries on in its session.
CREATE TABLE card_sessions (
    card TEXT NOT NULL,
    profile TEXT NOT NULL,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    PRIMARY KEY (card, profile)
) WITHOUT ROWID;

-- What workers have to say to the chats that follow their cards.
CREATE TABLE card_posts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL REFERENCES card_workers ON DELETE CASCADE,
    slot TEXT NOT NULL,
    parcel TEXT NOT NULL  -- JSON: an `OutboxMessage`
);
CREATE INDEX card_posts_by_run ON card_posts (run);

-- Events that are in the outbox, although the board's cursor may not say so yet.
CREATE TABLE card_notices (
    key TEXT PRIMARY KEY,
    at REAL NOT NULL
) WITHOUT ROWID;
CREATE INDEX card_notices_by_age ON card_notices (at);

-- Those who have made cards in a chat, each with the highest role that their cards there have.
CREATE TABLE card_owners (
    person TEXT NOT NULL,
    chat TEXT NOT NULL,  -- `platform:chat`
    direct INTEGER NOT NULL,
    role TEXT NOT NULL,
    PRIMARY KEY (person, chat)
) WITHOUT ROWID;
