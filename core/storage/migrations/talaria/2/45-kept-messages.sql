-- What was said in rooms, on the platforms that give bots no history.
CREATE TABLE kept_messages (
    id INTEGER PRIMARY KEY,
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    thread TEXT NOT NULL,
    ref TEXT NOT NULL,
    author TEXT NOT NULL,  -- the platform's user id; empty for the bot
    admitted INTEGER NOT NULL,  -- the bot wrote it, or someone who may use the bot
    slot TEXT,  -- of the bot's post
    body TEXT NOT NULL,  -- JSON: a `Quote`
    at REAL NOT NULL
);
CREATE INDEX kept_messages_by_chat ON kept_messages (platform, chat);
CREATE INDEX kept_messages_in_use ON kept_messages (platform, chat) WHERE admitted;
CREATE UNIQUE INDEX kept_messages_by_ref ON kept_messages (platform, chat, ref);
CREATE UNIQUE INDEX kept_messages_by_slot ON kept_messages (slot) WHERE slot IS NOT NULL;
