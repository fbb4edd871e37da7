-- `spending`, added up by the week, so that a report on a year need not read every call.
--
-- Every call is in a row that has its model and no `about`. A call for a job or a card is also in a row that has its
-- `about` and no model. Keeping the two apart makes far fewer rows, and the key's order spares a report from sorting them.
CREATE TABLE spending_weeks (
    about TEXT NOT NULL,
    person TEXT NOT NULL,
    source TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    profile TEXT NOT NULL,
    audience TEXT NOT NULL,
    week INTEGER NOT NULL,  -- since the epoch
    calls INTEGER NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    dollars REAL NOT NULL,
    unpriced INTEGER NOT NULL,
    last_run INTEGER NOT NULL,  -- 0 for none
    PRIMARY KEY (about, person, source, provider, model, profile, audience, week)
) WITHOUT ROWID;

INSERT INTO spending_weeks
SELECT iif(by_model, '', about), person, source, iif(by_model, provider, ''), iif(by_model, model, ''), profile, audience,
    CAST(at / 604800 AS INTEGER), count(*), sum(input), sum(output), sum(cache_read), sum(cache_write), sum(reasoning),
    total(dollars), count(*) - count(dollars), coalesce(max(run), 0)
FROM spending, (SELECT 1 AS by_model UNION ALL SELECT 0) WHERE by_model OR about != '' GROUP BY 1, 2, 3, 4, 5, 6, 7, 8;

CREATE TRIGGER call_added AFTER INSERT ON spending BEGIN
    INSERT INTO spending_weeks
    SELECT iif(by_model, '', new.about), new.person, new.source, iif(by_model, new.provider, ''),
        iif(by_model, new.model, ''), new.profile, new.audience, CAST(new.at / 604800 AS INTEGER), 1, new.input, new.output,
        new.cache_read, new.cache_write, new.reasoning, coalesce(new.dollars, 0), new.dollars IS NULL, coalesce(new.run, 0)
    FROM (SELECT 1 AS by_model UNION ALL SELECT 0) WHERE by_model OR new.about != ''
    ON CONFLICT DO UPDATE SET
        calls = calls + 1, input = input + new.input, output = output + new.output,
        cache_read = cache_read + new.cache_read, cache_write = cache_write + new.cache_write,
        reasoning = reasoning + new.reasoning, dollars = dollars + excluded.dollars,
        unpriced = unpriced + excluded.unpriced, last_run = max(last_run, excluded.last_run);
END;

CREATE TRIGGER call_removed AFTER DELETE ON spending BEGIN
    UPDATE spending_weeks SET
        calls = calls - 1, input = input - old.input, output = output - old.output,
        cache_read = cache_read - old.cache_read, cache_write = cache_write - old.cache_write,
        reasoning = reasoning - old.reasoning, dollars = dollars - coalesce(old.dollars, 0),
        unpriced = unpriced - (old.dollars IS NULL)
    WHERE about IN ('', old.about) AND person = old.person AND source = old.source
        AND (about != '' OR (provider = old.provider AND model = old.model))
        AND profile = old.profile AND audience = old.audience AND week = CAST(old.at / 604800 AS INTEGER);
END;
