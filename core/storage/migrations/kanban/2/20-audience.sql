-- Who may see each card. One that was made in private or in the terminal belongs to its owner.
ALTER TABLE cards ADD COLUMN audience TEXT NOT NULL DEFAULT 'person:console:operator';
UPDATE cards SET audience = CASE WHEN direct OR chat = '' THEN 'person:' || owner ELSE 'room:' || chat END;

ALTER TABLE subscriptions ADD COLUMN private_thread BOOLEAN NOT NULL DEFAULT FALSE;

-- Version 1 did not record whether a Discord thread was private, so a card from one stays in that thread.
UPDATE subscriptions SET private_thread = TRUE
WHERE platform = 'discord' AND thread != '' AND NOT direct AND live
AND EXISTS (SELECT 1 FROM cards WHERE id = card AND audience = 'room:discord:' || subscriptions.chat);
UPDATE cards SET audience = audience || ':' || (SELECT min(thread) FROM subscriptions WHERE card = id AND private_thread)
WHERE id IN (SELECT card FROM subscriptions WHERE private_thread);

DROP INDEX cards_of_a_chat;
DROP INDEX recent_work;
ALTER TABLE cards DROP COLUMN direct;
CREATE INDEX cards_of_an_audience ON cards (board, audience, status, completed_at);
CREATE INDEX cards_of_an_owner ON cards (board, owner, status, completed_at);
CREATE INDEX recent_work ON cards (assignee, board, audience, coalesce(tenant, ''), completed_at) WHERE status = 'done';
