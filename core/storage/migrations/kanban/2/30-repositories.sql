ALTER TABLE cards ADD COLUMN repo TEXT;  -- a name under `repos` in the settings; the scratch workspace is its checkout

CREATE TABLE checkouts (
    card TEXT PRIMARY KEY REFERENCES cards (id) ON DELETE CASCADE,
    state TEXT NOT NULL CHECK (state IN ('working', 'completed', 'saved')),  -- completed: its commits wait to be saved
    home TEXT NOT NULL,  -- `machine:profile` of the dispatcher that has the folder
    profile TEXT NOT NULL,  -- of its worker
    base TEXT NOT NULL,  -- the branch that it started from,
    base_commit TEXT NOT NULL,  -- and that branch's latest commit
    head TEXT,  -- the last saved commit
    pack BLOB  -- all that it adds to the base, so that any machine can push it or build on it
);
CREATE INDEX completed_checkouts ON checkouts (home) WHERE state = 'completed';

-- A row is written before its branch is pushed.
CREATE TABLE pull_requests (
    card TEXT PRIMARY KEY REFERENCES cards (id) ON DELETE CASCADE,
    state TEXT NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'open', 'merged', 'closed')),
    number BIGINT,
    url TEXT,
    pushed TEXT,  -- the last commit that was pushed
    rounds BIGINT NOT NULL DEFAULT 0,  -- how often its worker was sent back
    seen TEXT NOT NULL DEFAULT '[]',  -- JSON: the keys of the comments and checks that were dealt with
    failures BIGINT NOT NULL DEFAULT 0,  -- looks in a row that failed
    error TEXT,  -- why, once the chat has been told
    changed_at DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION NOT NULL,  -- for the next look
    holder TEXT,  -- the home that is looking at it,
    held_until DOUBLE PRECISION  -- and when another may take over
);
CREATE INDEX followed_pull_requests ON pull_requests (due_at) WHERE state IN ('pending', 'open');
