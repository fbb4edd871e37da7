-- The web page's search reads this index alone. Its last column must stay the same as the expression in the query.
-- The text is cut short because PostgreSQL cannot index a row of over 2,700 bytes.
CREATE INDEX searched_cards ON cards (
    board, status, completed_at, seq, priority,
    substr(lower(id || ' ' || coalesce(assignee, '') || ' ' || coalesce(tenant, '') || ' ' || title), 1, 500)
);

CREATE INDEX open_steps ON cards (board, plan) WHERE plan IS NOT NULL AND status NOT IN ('done', 'archived');
CREATE INDEX cards_waiting_for_people ON cards (since) WHERE (status = 'blocked' OR (status = 'triage' AND held));
