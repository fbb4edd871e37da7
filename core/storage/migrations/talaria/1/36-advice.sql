-- What a mixture's references said: reused through the rest of a turn, and opened by the panel's buttons.
CREATE TABLE advice (
    id TEXT PRIMARY KEY,  -- a digest of the run, the preset and the conversation
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    run INTEGER,
    person TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX advice_by_session ON advice (session);
