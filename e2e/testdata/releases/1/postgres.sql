CREATE SCHEMA cnpj_ratelimit;

CREATE FUNCTION cnpj_ratelimit.mark_changed_days() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM cnpj_ratelimit.day_totals;
        DELETE FROM cnpj_ratelimit.day_leaders;
    ELSE
        INSERT INTO cnpj_ratelimit.changed_days SELECT DISTINCT limiter, date_trunc('day', occurred_at, 'UTC') FROM changed;
    END IF;
    RETURN NULL;
END $$;

CREATE TABLE cnpj_ratelimit.changed_days (
    limiter text NOT NULL,
    day timestamp with time zone NOT NULL
);

ALTER TABLE ONLY cnpj_ratelimit.changed_days REPLICA IDENTITY FULL;

CREATE TABLE cnpj_ratelimit.daily_usage (
    day date NOT NULL,
    uneven boolean DEFAULT false NOT NULL,
    shadow boolean DEFAULT false NOT NULL,
    daily_limit bigint NOT NULL,
    admitted bigint DEFAULT 0 NOT NULL,
    refused bigint DEFAULT 0 NOT NULL,
    spent bigint DEFAULT 0 NOT NULL,
    refunded bigint DEFAULT 0 NOT NULL,
    limiter text DEFAULT 'default'::text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    plan text NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='70');

CREATE TABLE cnpj_ratelimit.day_leaders (
    day timestamp with time zone NOT NULL,
    hits bigint NOT NULL,
    shadow_hits bigint NOT NULL,
    cutoff bigint NOT NULL,
    limiter text NOT NULL COLLATE pg_catalog."C",
    layer text NOT NULL COLLATE pg_catalog."C",
    ranked_by text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    clients bigint[] NOT NULL
);

CREATE TABLE cnpj_ratelimit.day_totals (
    day timestamp with time zone NOT NULL,
    occurred_at timestamp with time zone NOT NULL,
    hits bigint NOT NULL,
    shadow boolean NOT NULL,
    limiter text NOT NULL COLLATE pg_catalog."C",
    layer text NOT NULL COLLATE pg_catalog."C",
    plan text NOT NULL COLLATE pg_catalog."C",
    route text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE cnpj_ratelimit.erasures (
    limiter text NOT NULL,
    user_hash bigint NOT NULL,
    erased_at timestamp with time zone NOT NULL
);

CREATE TABLE cnpj_ratelimit.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE cnpj_ratelimit.throttle_events (
    id uuid DEFAULT gen_random_uuid() NOT NULL,
    occurred_at timestamp with time zone DEFAULT now() NOT NULL,
    limiter text DEFAULT 'default'::text NOT NULL COLLATE pg_catalog."C",
    layer text NOT NULL COLLATE pg_catalog."C",
    user_id text COLLATE pg_catalog."C",
    plan text NOT NULL COLLATE pg_catalog."C",
    ip inet,
    host text DEFAULT ''::text NOT NULL,
    method text DEFAULT ''::text NOT NULL,
    path text NOT NULL COLLATE pg_catalog."C",
    route text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    visitor_id text COLLATE pg_catalog."C",
    hits bigint DEFAULT 1 NOT NULL,
    shadow boolean DEFAULT false NOT NULL
);

CREATE TABLE cnpj_ratelimit.usage_batches (
    limiter text NOT NULL,
    day date NOT NULL,
    id uuid NOT NULL
);

INSERT INTO cnpj_ratelimit.changed_days VALUES ('default', '2026-12-25 00:00:00+00');

INSERT INTO cnpj_ratelimit.daily_usage VALUES ('2026-12-25', false, false, 200, 3, 0, 3, 0, 'default', '1', 'free');
INSERT INTO cnpj_ratelimit.daily_usage VALUES ('2026-12-25', false, true, 200, 3, 0, 3, 0, 'default', '1', 'free');
INSERT INTO cnpj_ratelimit.daily_usage VALUES ('2026-12-25', false, false, 5000, 1, 0, 1, 0, 'default', '3', 'pro');
INSERT INTO cnpj_ratelimit.daily_usage VALUES ('2026-12-25', false, true, 5000, 1, 0, 1, 0, 'default', '3', 'pro');

INSERT INTO cnpj_ratelimit.migrations VALUES (1, '2026-12-25 11:25:00.430981+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (2, '2026-12-25 11:25:00.430981+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (3, '2026-12-25 11:25:00.430981+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (4, '2026-12-25 11:25:00.430981+00');

INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74ad-7a9f-aa50-fb1a5390d47c', '2026-12-25 11:25:00.461339+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74ae-76dc-b569-76594f239fa8', '2026-12-25 11:25:00.462426+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74ae-7f2c-8671-cda06e7e2a04', '2026-12-25 11:25:00.462975+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74af-7912-9409-a05ef07581de', '2026-12-25 11:25:00.463575+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b0-7a42-afea-ba75bf147a19', '2026-12-25 11:25:00.464653+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b1-73d5-ac12-81626cc76d01', '2026-12-25 11:25:00.465228+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b2-7074-85cb-9732e0b1bd2d', '2026-12-25 11:25:00.46601+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b2-7a78-b980-db8434948b90', '2026-12-25 11:25:00.466668+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b3-7342-9b9a-d0155d6efa32', '2026-12-25 11:25:00.467195+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b3-7daf-9fa4-464fc5eb68da', '2026-12-25 11:25:00.467879+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b4-77d1-8dbe-7e7ad9e8297a', '2026-12-25 11:25:00.468456+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b4-7dc2-bc4a-741a9b91a431', '2026-12-25 11:25:00.468885+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b5-7788-b9c5-6b742c8665e6', '2026-12-25 11:25:00.469477+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b6-72de-a1c4-8539cd76441f', '2026-12-25 11:25:00.470165+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b6-7a62-8849-6afd8d9c427e', '2026-12-25 11:25:00.470663+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b7-7228-a616-ddc223d4424d', '2026-12-25 11:25:00.471124+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b7-7e12-8290-8a1a4050308c', '2026-12-25 11:25:00.471904+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b8-7647-b34a-88ae99c07460', '2026-12-25 11:25:00.472393+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b8-7dbb-ac68-13d50964c50c', '2026-12-25 11:25:00.472849+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b9-76d8-80de-d7d97ba499d9', '2026-12-25 11:25:00.473431+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2acf2-74b9-7e86-847d-ae7cfe1fc84c', '2026-12-25 11:25:00.473931+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 5, false);

INSERT INTO cnpj_ratelimit.usage_batches VALUES ('default', '2026-12-25', '01a2acf2-74c4-7126-a224-eee412e50100');

ALTER TABLE ONLY cnpj_ratelimit.daily_usage
    ADD CONSTRAINT daily_usage_pkey PRIMARY KEY (limiter, day, user_id, plan, daily_limit, shadow);

ALTER TABLE ONLY cnpj_ratelimit.day_leaders
    ADD CONSTRAINT day_leaders_pkey PRIMARY KEY (limiter, ranked_by, key, layer, day);

ALTER TABLE ONLY cnpj_ratelimit.day_totals
    ADD CONSTRAINT day_totals_pkey PRIMARY KEY (limiter, day, occurred_at, layer, plan, route, shadow);

ALTER TABLE ONLY cnpj_ratelimit.erasures
    ADD CONSTRAINT erasures_pkey PRIMARY KEY (limiter, user_hash);

ALTER TABLE ONLY cnpj_ratelimit.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY cnpj_ratelimit.throttle_events
    ADD CONSTRAINT throttle_events_pkey PRIMARY KEY (id);

ALTER TABLE ONLY cnpj_ratelimit.usage_batches
    ADD CONSTRAINT usage_batches_pkey PRIMARY KEY (limiter, day, id);

CREATE INDEX day_leaders_by_day ON cnpj_ratelimit.day_leaders USING btree (limiter, day, ranked_by, layer);

CREATE INDEX throttle_events_by_ip ON cnpj_ratelimit.throttle_events USING btree (ip, occurred_at);

CREATE INDEX throttle_events_by_kind ON cnpj_ratelimit.throttle_events USING btree (layer, plan, route, shadow);

CREATE INDEX throttle_events_by_path ON cnpj_ratelimit.throttle_events USING btree (path, occurred_at);

CREATE INDEX throttle_events_by_time ON cnpj_ratelimit.throttle_events USING btree (limiter, occurred_at, id);

CREATE INDEX throttle_events_by_user ON cnpj_ratelimit.throttle_events USING btree (user_id, occurred_at) INCLUDE (limiter, layer, plan, shadow) WHERE (user_id IS NOT NULL);

CREATE INDEX throttle_events_by_visitor ON cnpj_ratelimit.throttle_events USING btree (visitor_id, occurred_at) WHERE (visitor_id IS NOT NULL);

CREATE TRIGGER deleted AFTER DELETE ON cnpj_ratelimit.throttle_events REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();

CREATE TRIGGER inserted AFTER INSERT ON cnpj_ratelimit.throttle_events REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();

CREATE TRIGGER truncated AFTER TRUNCATE ON cnpj_ratelimit.throttle_events FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();

CREATE TRIGGER updated_from AFTER UPDATE ON cnpj_ratelimit.throttle_events REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();

CREATE TRIGGER updated_to AFTER UPDATE ON cnpj_ratelimit.throttle_events REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();
