-- Like daily_usage, for the other quotas. They have a table of their own, so that a sum over daily_usage stays right.
CREATE TABLE cnpj_ratelimit.quota_usage (
    day         date    NOT NULL,
    uneven      boolean NOT NULL DEFAULT false,
    shadow      boolean NOT NULL DEFAULT false,
    -- -1 stands for unlimited.
    quota_limit bigint  NOT NULL,
    admitted    bigint  NOT NULL DEFAULT 0,
    refused     bigint  NOT NULL DEFAULT 0,
    spent       bigint  NOT NULL DEFAULT 0,
    refunded    bigint  NOT NULL DEFAULT 0,
    limiter     text COLLATE "C" NOT NULL DEFAULT 'default',
    layer       text COLLATE "C" NOT NULL,
    user_id     text COLLATE "C" NOT NULL,
    plan        text COLLATE "C" NOT NULL,
    -- A quota's period is one range of this index, and a user takes one search for each day.
    PRIMARY KEY (limiter, layer, day, user_id, plan, quota_limit, shadow)
) WITH (fillfactor = 70);

-- The recent charges that the app made through the API, so that one which is sent again adds nothing.
CREATE TABLE cnpj_ratelimit.charges (
    id             uuid        PRIMARY KEY,
    -- By the instance's clock, which says what period the charge belongs to.
    charged_at     timestamptz NOT NULL,
    -- By the database's clock, which says when the row is old.
    recorded_at    timestamptz NOT NULL DEFAULT now(),
    amount         bigint      NOT NULL,
    -- Whether the counters have it too.
    counted        boolean     NOT NULL DEFAULT false,
    limiter        text COLLATE "C" NOT NULL,
    user_id        text COLLATE "C" NOT NULL,
    -- SHA-256, so that references of any length and any bytes stay distinct.
    reference_hash bytea       NOT NULL,
    layers         text[]      NOT NULL,
    -- What it added to daily_usage and quota_usage.
    usage          jsonb       NOT NULL,
    UNIQUE (limiter, user_id, reference_hash)
);
CREATE INDEX charges_by_age ON cnpj_ratelimit.charges (limiter, recorded_at);
CREATE INDEX charges_not_counted ON cnpj_ratelimit.charges (limiter, user_id) WHERE NOT counted;

-- The limiters that have written a marker key to their Redis. If that key is then missing, Redis has lost its data.
CREATE TABLE cnpj_ratelimit.marked_stores (
    limiter   text        PRIMARY KEY,
    marked_at timestamptz NOT NULL DEFAULT now()
);
