-- The `/goal` command whose turn had to wait in the inbox. Until `run` is set, the goal's run is that event's.
ALTER TABLE goals ADD COLUMN event INTEGER REFERENCES inbox ON DELETE SET NULL;
CREATE INDEX goals_by_event ON goals (event) WHERE event IS NOT NULL;
