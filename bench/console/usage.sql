-- $1 users on each of the last $2 days. One in twenty is on the paid plan.
INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, admitted, spent, refused)
SELECT day, user_id, plan, daily_limit, least(wanted, daily_limit), least(wanted, daily_limit), greatest(wanted - daily_limit, 0)
FROM (
    SELECT current_date - age AS day, id::text AS user_id,
        CASE WHEN id % 20 = 7 THEN 'pro' ELSE 'free' END AS plan,
        CASE WHEN id % 20 = 7 THEN 5000 ELSE 200 END AS daily_limit,
        floor(exp(random() * 6))::bigint AS wanted
    FROM generate_series($2::int - 1, 0, -1) age, generate_series(0, $1::int - 1) id
) days ORDER BY day
