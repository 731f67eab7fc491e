-- A row for each user and local day, and another if the plan or the limit changed that day.
CREATE TABLE cnpj_ratelimit.daily_usage (
    day         date    NOT NULL,
    -- Whether any request spent other than 1, or was refunded.
    uneven      boolean NOT NULL DEFAULT false,
    shadow      boolean NOT NULL DEFAULT false,
    daily_limit bigint  NOT NULL,
    admitted    bigint  NOT NULL DEFAULT 0,
    refused     bigint  NOT NULL DEFAULT 0,
    spent       bigint  NOT NULL DEFAULT 0,
    refunded    bigint  NOT NULL DEFAULT 0,
    limiter     text COLLATE "C" NOT NULL DEFAULT 'default',
    user_id     text COLLATE "C" NOT NULL,
    plan        text COLLATE "C" NOT NULL,
    PRIMARY KEY (limiter, day, user_id, plan, daily_limit, shadow)
-- With room in the page, an update leaves the index alone.
) WITH (fillfactor = 70);

-- Sums cannot be added twice, so each batch leaves its id.
CREATE TABLE cnpj_ratelimit.usage_batches (
    limiter text NOT NULL,
    day     date NOT NULL,
    id      uuid NOT NULL,
    PRIMARY KEY (limiter, day, id)
);
