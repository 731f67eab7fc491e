-- Keeps what was still in some instance's memory or spool from bringing an erased user back.
CREATE TABLE cnpj_ratelimit.erasures (
    limiter   text        NOT NULL,
    user_hash bigint      NOT NULL,
    erased_at timestamptz NOT NULL,
    PRIMARY KEY (limiter, user_hash)
);
