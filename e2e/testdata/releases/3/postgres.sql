CREATE SCHEMA cnpj_ratelimit;


CREATE FUNCTION cnpj_ratelimit.log_override_changes() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    pruning_lock CONSTANT bigint := x'636e706a5f6f76'::bigint; -- "cnpj_ov" in ASCII
    oldest_running xid8;
    first_recent   xid8;
BEGIN
    INSERT INTO cnpj_ratelimit.override_changes (limiter, ids) SELECT limiter, array_agg(id) FROM changed GROUP BY limiter;

    -- The log prunes itself, so it stays short after a rollback too. One transaction at a time
    -- does that, and never one that keeps a snapshot, so that none waits or fails.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') OR NOT pg_try_advisory_xact_lock(pruning_lock) THEN
        RETURN NULL;
    END IF;
    oldest_running := pg_snapshot_xmin(pg_current_snapshot());
    SELECT transaction_id INTO first_recent FROM cnpj_ratelimit.override_changes
    WHERE changed_at > now() - interval '5 minutes' OR transaction_id >= oldest_running ORDER BY 1 LIMIT 1;
    -- The last of the old changes stays. From it, an instance can tell whether it has missed any that were deleted.
    DELETE FROM cnpj_ratelimit.override_changes WHERE transaction_id < (
        SELECT transaction_id FROM cnpj_ratelimit.override_changes
        WHERE transaction_id < coalesce(first_recent, oldest_running) ORDER BY 1 DESC LIMIT 1);
    RETURN NULL;
END $$;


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


CREATE FUNCTION cnpj_ratelimit.mark_changed_overrides() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
BEGIN
    IF current_setting('transaction_isolation') NOT IN ('repeatable read', 'serializable') THEN
        DELETE FROM cnpj_ratelimit.overrides_version
        WHERE version IN (SELECT version FROM cnpj_ratelimit.overrides_version FOR UPDATE SKIP LOCKED);
    END IF;
    INSERT INTO cnpj_ratelimit.overrides_version DEFAULT VALUES;
    RETURN NULL;
END $$;


CREATE TABLE cnpj_ratelimit.changed_days (
    limiter text NOT NULL,
    day timestamp with time zone NOT NULL
);

ALTER TABLE ONLY cnpj_ratelimit.changed_days REPLICA IDENTITY FULL;


CREATE TABLE cnpj_ratelimit.charges (
    id uuid NOT NULL,
    charged_at timestamp with time zone NOT NULL,
    recorded_at timestamp with time zone DEFAULT now() NOT NULL,
    amount bigint NOT NULL,
    counted boolean DEFAULT false NOT NULL,
    limiter text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    reference_hash bytea NOT NULL,
    layers text[] NOT NULL,
    usage jsonb NOT NULL
);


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


CREATE TABLE cnpj_ratelimit.marked_stores (
    limiter text NOT NULL,
    marked_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE cnpj_ratelimit.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);


CREATE TABLE cnpj_ratelimit.override_changes (
    transaction_id xid8 DEFAULT pg_current_xact_id() NOT NULL,
    changed_at timestamp with time zone DEFAULT now() NOT NULL,
    limiter text NOT NULL,
    ids bigint[] NOT NULL
);

ALTER TABLE ONLY cnpj_ratelimit.override_changes REPLICA IDENTITY FULL;


CREATE TABLE cnpj_ratelimit.overrides (
    id bigint NOT NULL,
    limiter text DEFAULT 'default'::text NOT NULL,
    user_id text,
    ip inet,
    layer text,
    max_count bigint,
    expires_at timestamp with time zone,
    note text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    created_by text DEFAULT CURRENT_USER,
    extra_count bigint,
    reference text,
    requested_until text
);


ALTER TABLE cnpj_ratelimit.overrides ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME cnpj_ratelimit.overrides_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


CREATE TABLE cnpj_ratelimit.overrides_version (
    version uuid DEFAULT gen_random_uuid() NOT NULL
);


CREATE TABLE cnpj_ratelimit.quota_usage (
    day date NOT NULL,
    uneven boolean DEFAULT false NOT NULL,
    shadow boolean DEFAULT false NOT NULL,
    quota_limit bigint NOT NULL,
    admitted bigint DEFAULT 0 NOT NULL,
    refused bigint DEFAULT 0 NOT NULL,
    spent bigint DEFAULT 0 NOT NULL,
    refunded bigint DEFAULT 0 NOT NULL,
    limiter text DEFAULT 'default'::text NOT NULL COLLATE pg_catalog."C",
    layer text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    plan text NOT NULL COLLATE pg_catalog."C"
)
WITH (fillfactor='70');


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


INSERT INTO cnpj_ratelimit.changed_days VALUES ('default', '2026-12-30 00:00:00+00');


INSERT INTO cnpj_ratelimit.charges VALUES ('01a2c949-7c5f-737f-bb50-931c27736a89', '2026-12-30 23:29:26.1105+00', '2026-12-30 23:29:26.111394+00', 10, true, 'default', '3', '\x3e2911928baf1e6a067998eb9b7af36662de9c3d3d95065ede09844de78bd030', '{credits}', '[{"day": "2026-12-30", "plan": "pro", "layer": "credits", "spent": 10, "shadow": false, "quota_limit": 100}]');


INSERT INTO cnpj_ratelimit.daily_usage VALUES ('2026-12-30', false, false, 200, 3, 0, 3, 0, 'default', '1', 'free');
INSERT INTO cnpj_ratelimit.daily_usage VALUES ('2026-12-30', false, false, 5000, 1, 0, 1, 0, 'default', '3', 'pro');


INSERT INTO cnpj_ratelimit.marked_stores VALUES ('default', '2026-12-30 23:29:25.653508+00');


INSERT INTO cnpj_ratelimit.migrations VALUES (1, '2026-12-30 23:29:25.599583+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (2, '2026-12-30 23:29:25.599583+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (3, '2026-12-30 23:29:25.599583+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (4, '2026-12-30 23:29:25.599583+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (5, '2026-12-30 23:29:25.599583+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (6, '2026-12-30 23:29:25.599583+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (7, '2026-12-30 23:29:25.599583+00');
INSERT INTO cnpj_ratelimit.migrations VALUES (8, '2026-12-30 23:29:25.599583+00');


INSERT INTO cnpj_ratelimit.override_changes VALUES ('0', '2026-12-30 23:29:25.599583+00', '', '{}');
INSERT INTO cnpj_ratelimit.override_changes VALUES ('732', '2026-12-30 23:29:30.610129+00', 'default', '{1,2,3}');
INSERT INTO cnpj_ratelimit.override_changes VALUES ('732', '2026-12-30 23:29:30.610129+00', 'default', '{4,5}');


INSERT INTO cnpj_ratelimit.overrides OVERRIDING SYSTEM VALUE VALUES (1, 'default', NULL, '198.51.100.0/24', NULL, 0, NULL, 'raspagem de dados', '2026-12-30 23:29:30.610129+00', 'postgres', NULL, NULL, NULL);
INSERT INTO cnpj_ratelimit.overrides OVERRIDING SYSTEM VALUE VALUES (2, 'default', NULL, '2001:db8:5::/48', 'burst', -1, NULL, 'integração', '2026-12-30 23:29:30.610129+00', 'postgres', NULL, NULL, NULL);
INSERT INTO cnpj_ratelimit.overrides OVERRIDING SYSTEM VALUE VALUES (3, 'default', '2', NULL, 'users', 5, '2999-01-01 00:00:00+00', NULL, '2026-12-30 23:29:30.610129+00', 'postgres', NULL, NULL, NULL);
INSERT INTO cnpj_ratelimit.overrides OVERRIDING SYSTEM VALUE VALUES (4, 'default', '2', NULL, 'credits', NULL, '2999-01-01 00:00:00+00', NULL, '2026-12-30 23:29:30.610129+00', 'postgres', 50, 'pedido-1', NULL);
INSERT INTO cnpj_ratelimit.overrides OVERRIDING SYSTEM VALUE VALUES (5, 'default', '3', NULL, NULL, NULL, NULL, NULL, '2026-12-30 23:29:30.610129+00', 'postgres', 0, NULL, NULL);


INSERT INTO cnpj_ratelimit.overrides_version VALUES ('a6544f49-41f5-4385-9242-b11f6829edb8');


INSERT INTO cnpj_ratelimit.quota_usage VALUES ('2026-12-30', false, false, 100, 2, 0, 2, 0, 'default', 'credits', '1', 'free');
INSERT INTO cnpj_ratelimit.quota_usage VALUES ('2026-12-30', true, false, 100, 2, 0, 12, 0, 'default', 'credits', '3', 'pro');
INSERT INTO cnpj_ratelimit.quota_usage VALUES ('2026-12-30', false, false, 1000, 3, 0, 3, 0, 'default', 'monthly', '1', 'free');
INSERT INTO cnpj_ratelimit.quota_usage VALUES ('2026-12-30', false, false, -1, 1, 0, 1, 0, 'default', 'monthly', '3', 'pro');
INSERT INTO cnpj_ratelimit.quota_usage VALUES ('2026-12-30', false, false, 3, 2, 0, 2, 0, 'default', 'reports', '1', 'free');
INSERT INTO cnpj_ratelimit.quota_usage VALUES ('2026-12-30', false, false, 3, 2, 0, 2, 0, 'default', 'reports', '3', 'pro');


INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a88-74e5-b039-7aa70bc66bfd', '2026-12-30 23:29:25.640306+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a89-7cbe-b034-9244c1d220fe', '2026-12-30 23:29:25.641796+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8b-735b-9141-e9e49e62d4fd', '2026-12-30 23:29:25.643209+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8b-7cfb-99cb-252b78573ab4', '2026-12-30 23:29:25.643811+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8c-71c9-8c89-14f410e83236', '2026-12-30 23:29:25.644111+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8c-78f4-8359-bdb995e4826c', '2026-12-30 23:29:25.644559+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8c-7f6f-8c71-d06f00e0cb65', '2026-12-30 23:29:25.644964+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8d-7554-983e-ae5d0b27177e', '2026-12-30 23:29:25.645333+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8d-7ba6-a2ca-a53b5af1c99a', '2026-12-30 23:29:25.645728+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8e-719a-84d7-77837ae8c6be', '2026-12-30 23:29:25.6461+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8e-78fe-949f-3bd1d826e732', '2026-12-30 23:29:25.646562+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8e-7d6e-b58e-85b9b50abb69', '2026-12-30 23:29:25.646839+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8f-730a-af04-096f52cdb237', '2026-12-30 23:29:25.64719+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a8f-7b2f-b243-3ee206a00844', '2026-12-30 23:29:25.647699+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a90-7220-9994-2bd3641a4f9e', '2026-12-30 23:29:25.648132+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a90-7741-93bd-877f00b2f1e6', '2026-12-30 23:29:25.648453+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a91-702e-8c4a-b23992ef5771', '2026-12-30 23:29:25.649011+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a91-749a-a72b-b7fae0dbec00', '2026-12-30 23:29:25.649287+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a91-782a-bff8-45c31faad2de', '2026-12-30 23:29:25.64951+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a91-7c1d-9c3f-263a0515f4a5', '2026-12-30 23:29:25.649757+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 1, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7a91-7f87-abbc-760d0986b61b', '2026-12-30 23:29:25.64997+00', 'default', 'burst', NULL, 'anon', '192.0.2.1', 'localhost', 'GET', '/api/cnpj/1', '/api/cnpj/', 'visitante-ação', 5, false);
INSERT INTO cnpj_ratelimit.throttle_events VALUES ('01a2c949-7aa1-7506-b081-852fd8d4d3dc', '2026-12-30 23:29:25.665314+00', 'default', 'locks', NULL, 'anon', '192.0.2.8', 'localhost', 'GET', '/own/locks', '/own/locks', NULL, 1, false);


INSERT INTO cnpj_ratelimit.usage_batches VALUES ('default', '2026-12-30', '01a2c949-8dd3-77b3-bcae-4ece6c7b68da');
INSERT INTO cnpj_ratelimit.usage_batches VALUES ('default', '2026-12-30', '01a2c949-8dd3-7b2e-bace-f8845ebde96b');


SELECT pg_catalog.setval('cnpj_ratelimit.overrides_id_seq', 5, true);


ALTER TABLE ONLY cnpj_ratelimit.charges
    ADD CONSTRAINT charges_limiter_user_id_reference_hash_key UNIQUE (limiter, user_id, reference_hash);


ALTER TABLE ONLY cnpj_ratelimit.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (id);


ALTER TABLE ONLY cnpj_ratelimit.daily_usage
    ADD CONSTRAINT daily_usage_pkey PRIMARY KEY (limiter, day, user_id, plan, daily_limit, shadow);


ALTER TABLE ONLY cnpj_ratelimit.day_leaders
    ADD CONSTRAINT day_leaders_pkey PRIMARY KEY (limiter, ranked_by, key, layer, day);


ALTER TABLE ONLY cnpj_ratelimit.day_totals
    ADD CONSTRAINT day_totals_pkey PRIMARY KEY (limiter, day, occurred_at, layer, plan, route, shadow);


ALTER TABLE ONLY cnpj_ratelimit.erasures
    ADD CONSTRAINT erasures_pkey PRIMARY KEY (limiter, user_hash);


ALTER TABLE ONLY cnpj_ratelimit.marked_stores
    ADD CONSTRAINT marked_stores_pkey PRIMARY KEY (limiter);


ALTER TABLE ONLY cnpj_ratelimit.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


ALTER TABLE ONLY cnpj_ratelimit.overrides
    ADD CONSTRAINT overrides_pkey PRIMARY KEY (id);


ALTER TABLE ONLY cnpj_ratelimit.overrides_version
    ADD CONSTRAINT overrides_version_pkey PRIMARY KEY (version);


ALTER TABLE ONLY cnpj_ratelimit.quota_usage
    ADD CONSTRAINT quota_usage_pkey PRIMARY KEY (limiter, layer, day, user_id, plan, quota_limit, shadow);


ALTER TABLE ONLY cnpj_ratelimit.throttle_events
    ADD CONSTRAINT throttle_events_pkey PRIMARY KEY (id);


ALTER TABLE ONLY cnpj_ratelimit.usage_batches
    ADD CONSTRAINT usage_batches_pkey PRIMARY KEY (limiter, day, id);


CREATE INDEX charges_by_age ON cnpj_ratelimit.charges USING btree (limiter, recorded_at);


CREATE INDEX charges_not_counted ON cnpj_ratelimit.charges USING btree (limiter, user_id) WHERE (NOT counted);


CREATE INDEX day_leaders_by_day ON cnpj_ratelimit.day_leaders USING btree (limiter, day, ranked_by, layer);


CREATE INDEX override_changes_in_order ON cnpj_ratelimit.override_changes USING btree (transaction_id);


CREATE UNIQUE INDEX overrides_by_reference ON cnpj_ratelimit.overrides USING btree (limiter, btrim(user_id, ' 	
'::text), reference) WHERE (reference <> ''::text);


CREATE INDEX throttle_events_by_ip ON cnpj_ratelimit.throttle_events USING btree (ip, occurred_at);


CREATE INDEX throttle_events_by_kind ON cnpj_ratelimit.throttle_events USING btree (layer, plan, route, shadow);


CREATE INDEX throttle_events_by_path ON cnpj_ratelimit.throttle_events USING btree (path, occurred_at);


CREATE INDEX throttle_events_by_time ON cnpj_ratelimit.throttle_events USING btree (limiter, occurred_at, id);


CREATE INDEX throttle_events_by_user ON cnpj_ratelimit.throttle_events USING btree (user_id, occurred_at) INCLUDE (limiter, layer, plan, shadow) WHERE (user_id IS NOT NULL);


CREATE INDEX throttle_events_by_visitor ON cnpj_ratelimit.throttle_events USING btree (visitor_id, occurred_at) WHERE (visitor_id IS NOT NULL);


CREATE TRIGGER changed AFTER INSERT OR DELETE OR UPDATE OR TRUNCATE ON cnpj_ratelimit.overrides FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_overrides();


CREATE TRIGGER deleted AFTER DELETE ON cnpj_ratelimit.overrides REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.log_override_changes();


CREATE TRIGGER deleted AFTER DELETE ON cnpj_ratelimit.throttle_events REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();


CREATE TRIGGER inserted AFTER INSERT ON cnpj_ratelimit.overrides REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.log_override_changes();


CREATE TRIGGER inserted AFTER INSERT ON cnpj_ratelimit.throttle_events REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();


CREATE TRIGGER truncated AFTER TRUNCATE ON cnpj_ratelimit.throttle_events FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();


CREATE TRIGGER updated_from AFTER UPDATE ON cnpj_ratelimit.overrides REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.log_override_changes();


CREATE TRIGGER updated_from AFTER UPDATE ON cnpj_ratelimit.throttle_events REFERENCING OLD TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();


CREATE TRIGGER updated_to AFTER UPDATE ON cnpj_ratelimit.overrides REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.log_override_changes();


CREATE TRIGGER updated_to AFTER UPDATE ON cnpj_ratelimit.throttle_events REFERENCING NEW TABLE AS changed FOR EACH STATEMENT EXECUTE FUNCTION cnpj_ratelimit.mark_changed_days();


REVOKE ALL ON FUNCTION cnpj_ratelimit.log_override_changes() FROM PUBLIC;


REVOKE ALL ON FUNCTION cnpj_ratelimit.mark_changed_days() FROM PUBLIC;


REVOKE ALL ON FUNCTION cnpj_ratelimit.mark_changed_overrides() FROM PUBLIC;
