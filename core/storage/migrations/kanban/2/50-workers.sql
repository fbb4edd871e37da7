-- A reply came from the chat while a worker was running, and no worker has been shown it.
ALTER TABLE cards ADD COLUMN has_unread_reply BOOLEAN NOT NULL DEFAULT FALSE;

-- The chat and the id of the last reply. A crash before the inbox marks that as done must not add it again.
ALTER TABLE cards ADD COLUMN last_reply TEXT;

-- It tells a gateway on any machine which workers `/stop` reaches.
ALTER TABLE attempts ADD COLUMN by_coding_agent BOOLEAN NOT NULL DEFAULT FALSE;
