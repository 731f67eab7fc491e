-- $1 users on each of the last $2 days, in both tables of usage. One in twenty is on the paid plan.
WITH demand AS (
    SELECT current_date - age AS day, id::text AS user_id,
        CASE WHEN id % 20 = 7 THEN 'pro' ELSE 'free' END AS plan,
        CASE WHEN id % 20 = 7 THEN 5000 ELSE 200 END AS daily_limit,
        CASE WHEN id % 20 = 7 THEN 100000 ELSE 6000 END AS credits_limit,
        floor(exp(random() * 6))::bigint AS wanted
    FROM generate_series($2::int - 1, 0, -1) age, generate_series(0, $1::int - 1) id ORDER BY day
), daily AS (
    INSERT INTO cnpj_ratelimit.daily_usage (day, user_id, plan, daily_limit, admitted, spent, refused)
    SELECT day, user_id, plan, daily_limit, least(wanted, daily_limit), least(wanted, daily_limit), greatest(wanted - daily_limit, 0) FROM demand
)
INSERT INTO cnpj_ratelimit.quota_usage (layer, day, user_id, plan, quota_limit, admitted, spent, uneven)
SELECT 'credits', day, user_id, plan, credits_limit, wanted, 2 * wanted, true FROM demand
