-- $1 events, evenly over the last $2 days. A client is refused five times in a row.
INSERT INTO cnpj_ratelimit.throttle_events
    (id, occurred_at, layer, user_id, plan, ip, host, method, path, route, visitor_id, hits)
SELECT
    (lpad(to_hex(n), 12, '0') || '70008000000000000000')::uuid,
    now() - make_interval(days => $2) * (1 - n::float8 / $1::bigint),
    CASE WHEN kind < 80 THEN 'burst' WHEN kind < 95 THEN 'daily' ELSE 'auth' END,
    CASE WHEN kind BETWEEN 80 AND 94 THEN (client % 20000)::text END,
    CASE WHEN kind NOT BETWEEN 80 AND 94 THEN 'anon' WHEN client % 20 = 7 THEN 'pro' ELSE 'free' END,
    CASE WHEN kind < 30 THEN inet '203.0.113.0' + client % 20
         WHEN kind BETWEEN 80 AND 94 THEN inet '172.16.0.0' + client % 20000
         WHEN client % 10 = 3 THEN inet '2001:db8::' + client * 65537
         ELSE inet '10.0.0.0' + client END,
    'cnpj.example.com',
    CASE WHEN kind < 95 THEN 'GET' ELSE 'POST' END,
    CASE WHEN kind >= 95 THEN '/api/auth/login'
         WHEN kind % 10 = 0 THEN '/api/search'
         -- Scrapers walk the whole register, and people look up the well-known companies.
         WHEN kind < 30 THEN '/api/cnpj/' || lpad((random() * 6e7)::bigint::text, 14, '0')
         ELSE '/api/cnpj/' || lpad(floor(exp(random() * 16))::text, 14, '0') END,
    CASE WHEN kind >= 95 THEN '/api/auth/login' WHEN kind % 10 = 0 THEN '/api/search' ELSE '/api/cnpj/' END,
    CASE WHEN kind BETWEEN 50 AND 79 THEN md5(client::text) END,
    CASE WHEN kind < 30 AND n % 20 = 0 THEN 1 + n % 997 ELSE 1 END
FROM (
    SELECT generate_series(run * 5 + 1, run * 5 + 5) AS n, kind, client
    FROM (
        SELECT generate_series(0, $1::bigint / 5 - 1) AS run, floor(random() * 100)::int AS kind,
            (random() ^ 2 * 2e6)::bigint AS client
    ) runs
) events
