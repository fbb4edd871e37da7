CREATE TABLE questions (
    id TEXT PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    call TEXT NOT NULL,
    body TEXT NOT NULL,
    state TEXT NOT NULL DEFAULT 'open' CHECK (state IN ('open', 'answered', 'expired', 'withdrawn')),
    answer TEXT NOT NULL DEFAULT '',
    expires_at REAL NOT NULL
);
CREATE INDEX questions_by_call ON questions (run, call);
CREATE INDEX open_questions ON questions (expires_at) WHERE state = 'open';

-- The audit log. It outlives the sessions and runs that it names.
CREATE TABLE approvals (
    id TEXT NOT NULL UNIQUE,  -- a request has its question's id
    run INTEGER NOT NULL,
    call TEXT NOT NULL,
    session TEXT NOT NULL,  -- for a subagent, the session that it descends from
    caller TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    subject TEXT NOT NULL,
    directory TEXT NOT NULL,
    reason TEXT NOT NULL,
    grantable INTEGER NOT NULL,
    decision TEXT NOT NULL,
    decided_by TEXT NOT NULL DEFAULT '',
    at REAL NOT NULL,
    decided_at REAL
);
CREATE INDEX approvals_by_call ON approvals (run, call);
CREATE INDEX pending_approvals ON approvals (at) WHERE decision = 'pending';

CREATE TRIGGER unanswered_requests_are_logged AFTER UPDATE OF state ON questions
WHEN new.state IN ('expired', 'withdrawn')
BEGIN
    UPDATE approvals SET decision = new.state, decided_at = CAST(strftime('%s', 'now') AS REAL) WHERE id = new.id;
END;

-- A decision that stands for later calls with the same fingerprint.
CREATE TABLE grants (
    id TEXT PRIMARY KEY REFERENCES approvals (id),
    fingerprint TEXT NOT NULL,
    session TEXT REFERENCES sessions ON DELETE CASCADE  -- NULL: always
);
CREATE INDEX grants_by_fingerprint ON grants (fingerprint);
CREATE INDEX grants_by_session ON grants (session) WHERE session IS NOT NULL;
