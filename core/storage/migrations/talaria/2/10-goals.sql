-- Goals are a source of runs. Version 1 stored a goal's run, and its spending, as a chat's that was about `goal`.
UPDATE runs SET work = json_remove(json_set(work, '$.source', 'goal'), '$.about')
WHERE json_extract(work, '$.source') = 'chat' AND json_extract(work, '$.about') = 'goal';

UPDATE spending SET source = 'goal', about = '' WHERE source = 'chat' AND about = 'goal';
