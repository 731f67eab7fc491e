-- Summaries of past UTC days, for questions on weeks of events. A summary is
-- read only while its day is not in changed_days, so it is never out of date.

-- Writers only append here, so none waits for another.
CREATE TABLE cnpj_ratelimit.changed_days (
    limiter text        NOT NULL,
    day     timestamptz NOT NULL
);
-- A database that is published for replication refuses to delete without this.
ALTER TABLE cnpj_ratelimit.changed_days REPLICA IDENTITY FULL;

CREATE TABLE cnpj_ratelimit.day_totals (
    day         timestamptz NOT NULL,
    -- The start of a quarter of an hour.
    occurred_at timestamptz NOT NULL,
    hits        bigint      NOT NULL,
    shadow      boolean     NOT NULL,
    limiter     text COLLATE "C" NOT NULL,
    layer       text COLLATE "C" NOT NULL,
    plan        text COLLATE "C" NOT NULL,
    route       text COLLATE "C" NOT NULL,
    PRIMARY KEY (limiter, day, occurred_at, layer, plan, route, shadow)
);

-- The values of a column that had the most hits in a day.
CREATE TABLE cnpj_ratelimit.day_leaders (
    day         timestamptz NOT NULL,
    hits        bigint      NOT NULL,
    shadow_hits bigint      NOT NULL,
    -- No value that was left out that day had more hits than this.
    cutoff      bigint      NOT NULL,
    limiter     text COLLATE "C" NOT NULL,
    -- Each layer is ranked by itself, and under '' all of them together.
    layer       text COLLATE "C" NOT NULL,
    ranked_by   text COLLATE "C" NOT NULL,
    key         text COLLATE "C" NOT NULL,
    -- Hashes, from which the distinct clients of several days are counted.
    clients     bigint[]    NOT NULL,
    PRIMARY KEY (limiter, ranked_by, key, layer, day)
);
CREATE INDEX day_leaders_by_day ON cnpj_ratelimit.day_leaders (limiter, day, ranked_by, layer);

-- As its owner, so that a role which may change events needs no further grant.
CREATE FUNCTION cnpj_ratelimit.mark_changed_days() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM cnpj_ratelimit.day_totals;
        DELETE FROM cnpj_ratelimit.day_leaders;
    ELSE
        INSERT INTO cnpj_ratelimit.changed_days SELECT DISTINCT limiter, date_trunc('day', occurred_at, 'UTC') FROM changed;
    END IF;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION cnpj_ratelimit.mark_changed_days() FROM PUBLIC;

CREATE TRIGGER inserted AFTER INSERT ON cnpj_ratelimit.throttle_events
    REFERENCING NEW TABLE AS changed EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();
CREATE TRIGGER updated_from AFTER UPDATE ON cnpj_ratelimit.throttle_events
    REFERENCING OLD TABLE AS changed EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();
CREATE TRIGGER updated_to AFTER UPDATE ON cnpj_ratelimit.throttle_events
    REFERENCING NEW TABLE AS changed EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();
CREATE TRIGGER deleted AFTER DELETE ON cnpj_ratelimit.throttle_events
    REFERENCING OLD TABLE AS changed EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();
CREATE TRIGGER truncated AFTER TRUNCATE ON cnpj_ratelimit.throttle_events
    EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();
