CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    run INTEGER,
    kind TEXT NOT NULL,
    body TEXT NOT NULL,
    active INTEGER NOT NULL DEFAULT 1,  -- 0: out of the model's context, but still on record
    copied INTEGER NOT NULL DEFAULT 0,  -- 1: compression wrote it again, and the original is on record too
    at REAL NOT NULL
);
CREATE INDEX entries_by_session ON entries (session, active, id);

-- Trigrams need no word breaks, so Chinese and Japanese are found too. The index only narrows a search: it holds
-- neither text nor positions, which keeps it small.
CREATE VIRTUAL TABLE entry_trigrams USING fts5 (text, content = '', detail = none, columnsize = 0, tokenize = trigram);
CREATE TRIGGER entry_added AFTER INSERT ON entries WHEN NOT new.copied BEGIN
    INSERT INTO entry_trigrams (rowid, text) VALUES (new.id, json_extract(new.body, '$.text'));
END;
CREATE TRIGGER entry_removed AFTER DELETE ON entries WHEN NOT old.copied BEGIN
    INSERT INTO entry_trigrams (entry_trigrams, rowid, text) VALUES ('delete', old.id, json_extract(old.body, '$.text'));
END;
CREATE TRIGGER entry_changed AFTER UPDATE OF body ON entries WHEN NOT old.copied BEGIN
    INSERT INTO entry_trigrams (entry_trigrams, rowid, text) VALUES ('delete', old.id, json_extract(old.body, '$.text'));
    INSERT INTO entry_trigrams (rowid, text) VALUES (new.id, json_extract(new.body, '$.text'));
END;
