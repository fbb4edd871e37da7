-- Who may see each session. One with no known room is private to its owner.
ALTER TABLE sessions ADD COLUMN audience TEXT NOT NULL DEFAULT '';

UPDATE sessions SET audience = 'person:' || owner;

-- A conversation's key is `platform|chat|thread|person`.
UPDATE sessions SET audience = 'room:' || platform || ':' || substr(rest, 1, instr(rest, '|') - 1)
FROM (
    SELECT id AS session, substr(conversation, 1, instr(conversation, '|') - 1) AS platform,
        substr(conversation, instr(conversation, '|') + 1) AS rest
    FROM sessions WHERE conversation IS NOT NULL AND NOT direct
) WHERE id = session;
