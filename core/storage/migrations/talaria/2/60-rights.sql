ALTER TABLE approvals ADD COLUMN audience TEXT NOT NULL DEFAULT '';  -- the run's
ALTER TABLE approvals ADD COLUMN rights TEXT NOT NULL DEFAULT '[]';  -- JSON: the rights that were asked for
ALTER TABLE approvals ADD COLUMN recipient TEXT NOT NULL DEFAULT '';  -- for a crossing: another audience, or a host
ALTER TABLE approvals ADD COLUMN holder TEXT NOT NULL DEFAULT '';  -- whom a grant would cover: `admins`, or one member

UPDATE approvals SET audience = coalesce((SELECT audience FROM sessions WHERE id = session), 'person:' || caller);

ALTER TABLE grants ADD COLUMN audience TEXT NOT NULL DEFAULT '';  -- where it applies

UPDATE grants SET audience = (SELECT audience FROM approvals WHERE approvals.id = grants.id);
