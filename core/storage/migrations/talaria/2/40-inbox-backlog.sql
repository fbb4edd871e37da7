ALTER TABLE inbox ADD COLUMN caller TEXT NOT NULL DEFAULT '';
ALTER TABLE inbox ADD COLUMN due_at REAL;  -- when it counts towards its caller's rate, and may be handled
ALTER TABLE inbox ADD COLUMN hold TEXT CHECK (hold IN ('rate', 'turn'));  -- why it waits; see `Hold`
ALTER TABLE inbox ADD COLUMN work TEXT;  -- JSON: the `RunSpec` of a turn that is held
ALTER TABLE inbox ADD COLUMN run INTEGER;  -- the turn that was queued for it
ALTER TABLE inbox ADD COLUMN text_length INTEGER;  -- how much of the prompt an edit replaces; NULL for a command
ALTER TABLE inbox ADD COLUMN attempts INTEGER NOT NULL DEFAULT 0;  -- starts of its handling, less clean stops
UPDATE inbox SET caller = coalesce(json_extract(body, '$.caller.id'), '') WHERE body IS NOT NULL;
CREATE INDEX open_events_by_caller ON inbox (caller) WHERE state != 'done';
CREATE INDEX held_events ON inbox (hold, due_at) WHERE hold IS NOT NULL;
CREATE INDEX inbox_by_rate ON inbox (caller, due_at) WHERE due_at IS NOT NULL;
