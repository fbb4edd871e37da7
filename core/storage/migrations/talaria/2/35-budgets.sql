-- The audience that a call was made for. It is empty for older calls.
ALTER TABLE spending ADD COLUMN audience TEXT NOT NULL DEFAULT '';

-- What counts towards budgets, added up so that a check reads a few rows however many calls there were.
CREATE TABLE budget_totals (
    account TEXT NOT NULL,  -- see `core/models/accounts.py`
    period INTEGER NOT NULL,  -- the start of a quarter of an hour
    profile TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    dollars REAL NOT NULL,
    PRIMARY KEY (account, period, profile)
) WITHOUT ROWID;

INSERT INTO budget_totals
WITH recent AS (SELECT * FROM spending WHERE at >= CAST(strftime('%s', 'now', '-30 days') AS INTEGER))
SELECT account, CAST(at / 900 AS INTEGER) * 900, profile, sum(input + output), total(dollars) FROM (
    SELECT 'everyone' AS account, * FROM recent
    UNION ALL SELECT 'by:' || person, * FROM recent
    UNION ALL SELECT 'run:' || session || ':' || run, * FROM recent WHERE run IS NOT NULL
) GROUP BY 1, 2, 3;

-- The daily budgets that the admins have been warned about.
CREATE TABLE budget_warnings (
    day REAL NOT NULL,  -- when the day began
    budget TEXT NOT NULL,
    PRIMARY KEY (day, budget)
) WITHOUT ROWID;
