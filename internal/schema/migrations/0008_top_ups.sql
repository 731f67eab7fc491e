-- A row with an extra_count has a NULL max_count, so the second release skips it.
ALTER TABLE cnpj_ratelimit.overrides
    -- What a top-up adds to a user's limit. 0 stands for the plan's own limits, in all layers.
    ADD COLUMN IF NOT EXISTS extra_count     bigint,
    -- Names a top-up's purchase, so that it is granted once.
    ADD COLUMN IF NOT EXISTS reference       text,
    -- The end as the API was asked for it, such as 'reset'. A repeat comes later, so its expires_at would differ.
    ADD COLUMN IF NOT EXISTS requested_until text;

CREATE UNIQUE INDEX IF NOT EXISTS overrides_by_reference
    ON cnpj_ratelimit.overrides (limiter, btrim(user_id, E' \t\r\n'), reference) WHERE reference <> '';
