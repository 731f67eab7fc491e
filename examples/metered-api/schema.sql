CREATE TABLE accounts (
    id          integer PRIMARY KEY,
    plan        text NOT NULL DEFAULT 'free',
    billing_day integer CHECK (billing_day BETWEEN 1 AND 31) -- NULL for the calendar month
);

CREATE TABLE api_keys (
    key_hash   text PRIMARY KEY,
    account_id integer NOT NULL REFERENCES accounts
);

INSERT INTO accounts VALUES (1, 'free', NULL), (2, 'starter', 15);
INSERT INTO api_keys VALUES (encode(sha256('free-key'), 'hex'), 1), (encode(sha256('starter-key'), 'hex'), 2);
