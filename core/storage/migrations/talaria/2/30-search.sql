DROP TRIGGER entry_added;
DROP TRIGGER entry_removed;
DROP TRIGGER entry_changed;
DROP TABLE entry_trigrams;

-- The search index. Its rowid is the entry's id. `scope` holds tokens for its session, owner and audience.
CREATE VIRTUAL TABLE entry_words USING fts5 (
    words, scope, columnsize = 0, tokenize = "porter unicode61 remove_diacritics 2 categories 'L* M* N* Co'"
);

-- The entries that are still to be indexed. That is done before a search and in the background, never during a turn.
CREATE TABLE unindexed_entries (entry INTEGER PRIMARY KEY);
INSERT INTO unindexed_entries SELECT id FROM entries WHERE NOT copied AND kind != 'started';

-- The signs of each entry's embedding, one bit for each dimension. Empty unless `sessions.embeddings` is set.
CREATE TABLE entry_vectors (entry INTEGER PRIMARY KEY, model TEXT NOT NULL, signs BLOB NOT NULL);

-- For finding a message's neighbours.
CREATE INDEX messages_by_session ON entries (session, id) WHERE NOT copied AND kind IN ('user', 'assistant');

CREATE TRIGGER entry_added AFTER INSERT ON entries WHEN NOT new.copied AND new.kind != 'started' BEGIN
    INSERT INTO unindexed_entries VALUES (new.id);
END;
CREATE TRIGGER entry_removed AFTER DELETE ON entries WHEN NOT old.copied BEGIN
    DELETE FROM unindexed_entries WHERE entry = old.id;
    DELETE FROM entry_words WHERE rowid = old.id;
    DELETE FROM entry_vectors WHERE entry = old.id;
END;
CREATE TRIGGER entry_changed AFTER UPDATE OF body ON entries WHEN NOT old.copied BEGIN
    INSERT OR IGNORE INTO unindexed_entries VALUES (new.id);
    DELETE FROM entry_vectors WHERE entry = old.id;
END;
CREATE TRIGGER session_scope_changed AFTER UPDATE OF owner, audience ON sessions
WHEN new.owner != old.owner OR new.audience != old.audience BEGIN
    INSERT OR IGNORE INTO unindexed_entries SELECT id FROM entries WHERE session = new.id AND NOT copied;
END;
