-- `spending`, added up by the week, so that a report on a year need not read every call.
-- The key's order lets a report add the weeks together without sorting them.
CREATE TABLE spending_weeks (
    person TEXT NOT NULL,
    source TEXT NOT NULL,
    about TEXT NOT NULL,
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
    PRIMARY KEY (person, source, provider, model, profile, audience, about, week)
) WITHOUT ROWID;

INSERT INTO spending_weeks
SELECT person, source, about, provider, model, profile, audience, CAST(at / 604800 AS INTEGER), count(*), sum(input),
    sum(output), sum(cache_read), sum(cache_write), sum(reasoning), total(dollars), count(*) - count(dollars),
    coalesce(max(run), 0)
FROM spending GROUP BY 1, 2, 3, 4, 5, 6, 7, 8;

CREATE TRIGGER call_added AFTER INSERT ON spending BEGIN
    INSERT INTO spending_weeks VALUES (
        new.person, new.source, new.about, new.provider, new.model, new.profile, new.audience,
        CAST(new.at / 604800 AS INTEGER), 1, new.input, new.output, new.cache_read, new.cache_write, new.reasoning,
        coalesce(new.dollars, 0), new.dollars IS NULL, coalesce(new.run, 0)
    ) ON CONFLICT DO UPDATE SET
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
    WHERE (person, source, about, provider, model, profile, audience, week) = (
        old.person, old.source, old.about, old.provider, old.model, old.profile, old.audience,
        CAST(old.at / 604800 AS INTEGER)
    );
END;
