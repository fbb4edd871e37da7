ALTER TABLE outbox ADD COLUMN problem TEXT;  -- why its delivery is being retried
ALTER TABLE outbox ADD COLUMN failing_since REAL;  -- the time of the first error, from which the retries are timed
ALTER TABLE outbox ADD COLUMN crashes INTEGER NOT NULL DEFAULT 0;  -- renderings that began and never ended
ALTER TABLE outbox ADD COLUMN reported INTEGER NOT NULL DEFAULT 0;  -- someone has been told of its failure
