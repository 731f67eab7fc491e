CREATE TABLE cnpj_ratelimit.throttle_events (
    -- The writer picks the id, so that a batch sent twice is stored once.
    id          uuid        PRIMARY KEY DEFAULT gen_random_uuid(),
    occurred_at timestamptz NOT NULL DEFAULT now(),
    limiter     text        NOT NULL DEFAULT 'default',
    layer       text        NOT NULL,
    user_id     text,
    plan        text        NOT NULL,
    ip          inet,
    host        text        NOT NULL DEFAULT '',
    method      text        NOT NULL DEFAULT '',
    path        text        NOT NULL,
    route       text        NOT NULL DEFAULT '',
    visitor_id  text,
    hits        bigint      NOT NULL DEFAULT 1,
    shadow      boolean     NOT NULL DEFAULT false
);

CREATE INDEX throttle_events_by_time ON cnpj_ratelimit.throttle_events (limiter, occurred_at, id);
