-- Where a route's events with one key go: one chat thread, or one card. An event with no key has a row of its own.
CREATE TABLE webhook_threads (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    route TEXT NOT NULL,
    key TEXT,  -- a digest of the route's filled `key` and the chat
    address TEXT,  -- JSON: the `Address` of its next post; NULL if it reports to no chat
    conversation TEXT,  -- whose current session its runs use
    card TEXT,
    run INTEGER,  -- its latest run
    slot TEXT,  -- of its latest post
    due_at REAL,  -- set while it has events to start
    started_at REAL NOT NULL DEFAULT 0,  -- when it last started any
    active_at REAL NOT NULL  -- when it last got one
);
CREATE INDEX webhook_threads_by_key ON webhook_threads (route, key) WHERE key IS NOT NULL;
CREATE INDEX webhook_threads_by_conversation ON webhook_threads (conversation) WHERE conversation IS NOT NULL;
CREATE INDEX due_webhook_threads ON webhook_threads (route, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE webhook_events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    route TEXT NOT NULL,
    sender_id TEXT NOT NULL,  -- a digest of the sender's id for it, or of its body
    type TEXT NOT NULL,
    state TEXT NOT NULL,  -- an `EventState`
    detail TEXT NOT NULL DEFAULT '',  -- what became of it
    thread INTEGER,
    run INTEGER,
    size INTEGER NOT NULL,  -- of `body`
    at REAL NOT NULL,
    work TEXT,  -- JSON: its `Work`, until that has started
    body TEXT  -- JSON: the `WebhookEvent`; only a route's latest are kept after their work has started
);
CREATE INDEX webhook_events_by_sender_id ON webhook_events (route, sender_id, at);
CREATE INDEX webhook_events_by_run ON webhook_events (run) WHERE run IS NOT NULL;
CREATE INDEX pending_webhook_events ON webhook_events (route, state, thread, size)
    WHERE state IN ('received', 'in_script', 'waiting', 'starting', 'answered', 'commenting');
CREATE INDEX kept_webhook_bodies ON webhook_events (route, id)
    WHERE body IS NOT NULL
    AND state NOT IN ('received', 'in_script', 'waiting', 'starting', 'answered', 'commenting');
