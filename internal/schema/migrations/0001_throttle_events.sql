-- Text that is searched sorts by its bytes, which is quicker and lets an index find a prefix.
CREATE TABLE cnpj_ratelimit.throttle_events (
    -- The writer picks the id, so that a batch sent twice is stored once.
    id          uuid        PRIMARY KEY DEFAULT gen_random_uuid(),
    occurred_at timestamptz NOT NULL DEFAULT now(),
    limiter     text COLLATE "C" NOT NULL DEFAULT 'default',
    layer       text COLLATE "C" NOT NULL,
    user_id     text COLLATE "C",
    plan        text COLLATE "C" NOT NULL,
    ip          inet,
    host        text        NOT NULL DEFAULT '',
    method      text        NOT NULL DEFAULT '',
    path        text COLLATE "C" NOT NULL,
    route       text COLLATE "C" NOT NULL DEFAULT '',
    visitor_id  text COLLATE "C",
    hits        bigint      NOT NULL DEFAULT 1,
    shadow      boolean     NOT NULL DEFAULT false
);

CREATE INDEX throttle_events_by_time ON cnpj_ratelimit.throttle_events (limiter, occurred_at, id);
CREATE INDEX throttle_events_by_ip ON cnpj_ratelimit.throttle_events (ip, occurred_at);
CREATE INDEX throttle_events_by_path ON cnpj_ratelimit.throttle_events (path, occurred_at);
CREATE INDEX throttle_events_by_visitor ON cnpj_ratelimit.throttle_events (visitor_id, occurred_at) WHERE visitor_id IS NOT NULL;
-- It alone can tell which users of each plan were refused. It leaves hits out,
-- as they all do, so that a shared row grows without touching an index.
CREATE INDEX throttle_events_by_user ON cnpj_ratelimit.throttle_events (user_id, occurred_at)
    INCLUDE (limiter, layer, plan, shadow) WHERE user_id IS NOT NULL;
-- Finds a rare layer, plan or route. Its entries repeat, so it stays small.
CREATE INDEX throttle_events_by_kind ON cnpj_ratelimit.throttle_events (layer, plan, route, shadow);
