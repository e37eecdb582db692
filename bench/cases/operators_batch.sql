-- The queries of operators.sql that DuckDB cannot run as written.

-- join__lookup:
SELECT e.id, u.country FROM events e JOIN users u ON e.many = u.id;

-- window__tumble_few_keys:
SELECT few, date_trunc('minute', ts), count(*), sum(amount), max(value) FROM events GROUP BY ALL;

-- window__tumble_many_keys:
SELECT name, time_bucket(INTERVAL '10' MINUTE, ts), count(*), sum(value) FROM events GROUP BY ALL;

-- window__tumble_distinct:
SELECT date_trunc('minute', ts), count(DISTINCT many) FROM events GROUP BY ALL;

-- window__tumble_median:
SELECT few, date_trunc('minute', ts), median(value), stddev(value) FROM events GROUP BY ALL;

-- window__hop:
SELECT few, minute - to_minutes(back), sum(n)::BIGINT, max(most)
FROM (SELECT few, date_trunc('minute', ts) AS minute, count(*) AS n, max(value) AS most FROM events GROUP BY ALL),
     range(5) AS steps (back)
GROUP BY ALL;

-- window__cumulate:
SELECT few, time_bucket(INTERVAL '10' MINUTE, minute) + to_minutes(step) AS until, sum(total)
FROM (SELECT few, date_trunc('minute', ts) AS minute, sum(amount) AS total FROM events GROUP BY ALL),
     range(1, 11) AS steps (step)
WHERE until > minute GROUP BY ALL;

-- window__session:
SELECT many, min(ts), count(*)
FROM (
  SELECT many, ts, count(*) FILTER (WHERE is_first) OVER (PARTITION BY many ORDER BY ts) AS visit
  FROM (SELECT many, ts, ts - lag(ts) OVER (PARTITION BY many ORDER BY ts) >= INTERVAL '5' MINUTE AS is_first FROM events)
)
GROUP BY many, visit;

-- window__long_hop:
SELECT few, pane - to_seconds(back * 10), sum(n)::BIGINT, min(least)
FROM (
  SELECT few, time_bucket(INTERVAL '10' SECOND, ts) AS pane, count(*) AS n, min(value) AS least FROM events GROUP BY ALL
), range(180) AS steps (back)
GROUP BY ALL;

-- window__tumble_updating:
SELECT few, date_trunc('minute', ts), count(*), sum(amount) FROM latest GROUP BY ALL;

-- window__session_updating:
SELECT many, min(ts), count(*)
FROM (
  SELECT many, ts, count(*) FILTER (WHERE is_first) OVER (PARTITION BY many ORDER BY ts) AS visit
  FROM (SELECT many, ts, ts - lag(ts) OVER (PARTITION BY many ORDER BY ts) >= INTERVAL '5' MINUTE AS is_first FROM latest)
)
GROUP BY many, visit;

-- rank__top_of_each_window:
SELECT few, id, value FROM events
QUALIFY row_number() OVER (PARTITION BY few, date_trunc('minute', ts) ORDER BY value DESC) <= 3;
