-- Who may see each session. One with no known room is private to its owner.
ALTER TABLE sessions ADD COLUMN audience TEXT NOT NULL DEFAULT '';

UPDATE sessions SET audience = 'person:' || owner;

-- A job's or a card's run that is still open will answer in the group that it came from.
UPDATE sessions SET audience = 'room:' || json_extract(work, '$.origin.platform') || ':' || json_extract(work, '$.origin.chat')
FROM runs WHERE runs.session = sessions.id AND runs.state != 'ended' AND conversation IS NULL AND NOT direct
    AND json_extract(work, '$.origin.chat') != '' AND json_extract(work, '$.origin.direct') IS NOT 1;

-- A conversation's key is `platform|chat|thread|person`. Version 1 did not record whether a Discord thread is private,
-- so each counts as private until its next message shows otherwise.
UPDATE sessions SET audience = 'room:' || json_extract(key, '$[0]') || ':' || json_extract(key, '$[1]')
    || iif(json_extract(key, '$[0]') = 'discord' AND json_extract(key, '$[2]') != '', ':' || json_extract(key, '$[2]'), '')
FROM (
    SELECT id AS session, '[' || replace(json_quote(conversation), '|', '","') || ']' AS key
    FROM sessions WHERE conversation IS NOT NULL AND NOT direct
) WHERE id = session;

-- Subagents and background tasks have the audience of the session that started them, unless they were private.
WITH RECURSIVE tree (session, inherited) AS (
    SELECT id, audience FROM sessions WHERE parent IS NULL
    UNION ALL
    SELECT id, iif(direct, audience, inherited) FROM sessions JOIN tree ON parent = session
)
UPDATE sessions SET audience = inherited FROM tree WHERE id = session AND parent IS NOT NULL;

ALTER TABLE sessions DROP COLUMN direct;
