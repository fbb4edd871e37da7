-- This runs on SQLite and on PostgreSQL. Times are Unix seconds on the database's clock.

CREATE TABLE boards (
    slug TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    description TEXT NOT NULL DEFAULT '',
    icon TEXT NOT NULL DEFAULT '',
    color TEXT NOT NULL DEFAULT '',
    default_workdir TEXT,
    created_at BIGINT,
    archived BOOLEAN NOT NULL DEFAULT FALSE
);
INSERT INTO boards (slug, name) VALUES ('default', 'Default');

CREATE TABLE cards (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    board TEXT NOT NULL REFERENCES boards ON DELETE CASCADE,
    title TEXT NOT NULL,
    body TEXT,
    assignee TEXT,
    status TEXT NOT NULL CHECK (
        status IN ('triage', 'todo', 'scheduled', 'ready', 'running', 'blocked', 'review', 'done', 'archived')
    ),
    priority BIGINT NOT NULL DEFAULT 0,
    tenant TEXT,
    workspace_kind TEXT NOT NULL DEFAULT 'scratch',
    workspace_path TEXT,
    branch_name TEXT,
    project_id TEXT,
    created_by TEXT,
    created_at BIGINT NOT NULL,
    started_at BIGINT,
    completed_at BIGINT,
    result TEXT,
    skills TEXT NOT NULL DEFAULT '[]',
    max_retries BIGINT,
    session_id TEXT,  -- the agent session that made it
    workflow_template_id TEXT,
    current_step_key TEXT,
    idempotency_key TEXT,
    model_override TEXT,
    max_runtime BIGINT,
    goal_turns BIGINT,  -- NULL: no judge checks the work
    owner TEXT NOT NULL DEFAULT 'console:operator',  -- its workers act for this person,
    role TEXT NOT NULL DEFAULT 'admin',  -- and with this role
    chat TEXT NOT NULL DEFAULT '',  -- `platform:chat`, whose members may see it
    direct BOOLEAN NOT NULL DEFAULT TRUE,  -- it was asked for in private
    plan TEXT,  -- the first card of the swarm, decomposition or chain that it is a later step of
    gated BOOLEAN NOT NULL DEFAULT FALSE,  -- only a passing verdict completes it
    since BIGINT NOT NULL DEFAULT 0,  -- when its status last changed
    attempt BIGINT,  -- the open one
    failures BIGINT NOT NULL DEFAULT 0,
    violations BIGINT NOT NULL DEFAULT 0,  -- workers in a row that neither completed nor blocked it
    plannings BIGINT NOT NULL DEFAULT 0,  -- tries at decomposing it automatically
    reason TEXT,  -- why it is parked, or why its last attempt failed
    block_cause TEXT,
    gave_up BOOLEAN NOT NULL DEFAULT FALSE,
    held BOOLEAN NOT NULL DEFAULT FALSE,  -- only a person moves it out of `triage` or `todo`
    forced BOOLEAN NOT NULL DEFAULT FALSE,  -- it may be claimed while a parent is open
    not_before DOUBLE PRECISION,  -- dispatchers leave it alone until then
    CHECK ((status = 'running') = (attempt IS NOT NULL))
);
CREATE INDEX cards_by_status ON cards (board, status, completed_at);
CREATE INDEX cards_of_a_chat ON cards (board, chat, status, completed_at) WHERE chat != '';
CREATE INDEX the_queue ON cards (board, priority DESC, seq) WHERE status IN ('ready', 'review');
CREATE INDEX resting_cards ON cards (not_before) WHERE not_before IS NOT NULL;
CREATE INDEX cards_by_plan ON cards (plan) WHERE plan IS NOT NULL;
CREATE INDEX cards_by_key ON cards (idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX counted_cards ON cards (owner, created_at) WHERE role = 'member' OR session_id IS NOT NULL;
CREATE INDEX recent_work ON cards (assignee, board, chat, coalesce(tenant, ''), completed_at) WHERE status = 'done';

CREATE TABLE links (
    parent TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    child TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    PRIMARY KEY (parent, child)
);
CREATE INDEX links_by_child ON links (child);

-- Commands call these runs.
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    card TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    profile TEXT,
    step_key TEXT,
    outcome TEXT,
    summary TEXT,
    error TEXT,
    metadata TEXT,
    worker_pid BIGINT,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    holder TEXT,  -- who has the lease
    expires DOUBLE PRECISION,
    deadline DOUBLE PRECISION,  -- from the card's `max_runtime`
    heartbeat_at BIGINT
);
CREATE INDEX attempts_by_card ON attempts (card, id);
CREATE UNIQUE INDEX one_open_attempt_a_card ON attempts (card) WHERE ended_at IS NULL;

CREATE TABLE comments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    card TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    author TEXT NOT NULL,
    body TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX comments_by_card ON comments (card, id);

-- Written under the card's lock, so one card's events are committed in the order of their ids.
CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    card TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    attempt BIGINT,
    kind TEXT NOT NULL,
    payload TEXT,
    created_at BIGINT NOT NULL
);
CREATE INDEX events_by_card ON events (card, id);

CREATE TABLE attachments (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    card TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    filename TEXT NOT NULL,
    content_type TEXT,
    size BIGINT NOT NULL,
    uploaded_by TEXT,
    created_at BIGINT NOT NULL,
    content BLOB NOT NULL,  -- so that every machine can have it; the file on disk is a copy
    UNIQUE (card, filename)
);

CREATE TABLE subscriptions (
    card TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    platform TEXT NOT NULL,
    chat TEXT NOT NULL,
    thread TEXT NOT NULL DEFAULT '',
    direct BOOLEAN NOT NULL DEFAULT FALSE,
    reply_to TEXT NOT NULL DEFAULT '',
    user_id TEXT,
    notifier_profile TEXT,  -- whose gateway is in that chat, and
    notifier_machine TEXT,  -- where it runs; NULL for any
    session TEXT,  -- the agent session to wake with the outcome
    live BOOLEAN NOT NULL DEFAULT FALSE,  -- the chat has a message that shows the card's plan
    quiet BOOLEAN NOT NULL DEFAULT FALSE,  -- a step on the way, whose result is not announced
    created_at BIGINT NOT NULL,
    last_event_id BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (card, platform, chat, thread)
);

-- Workers' open requests for approval. An answer that is given on another machine waits here for the worker's.
CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    card TEXT NOT NULL REFERENCES cards (id) ON DELETE CASCADE,
    attempt BIGINT NOT NULL,
    answer TEXT
);
CREATE INDEX requests_by_card ON requests (card);

CREATE TABLE dispatchers (
    holder TEXT PRIMARY KEY,
    machine TEXT NOT NULL,
    host TEXT NOT NULL,
    pid BIGINT NOT NULL,
    profiles TEXT NOT NULL,  -- JSON: the description of each profile that it serves
    seen_at DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION NOT NULL  -- it counts as gone once it has not been seen by then
);
