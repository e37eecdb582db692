-- The same questions in DuckDB's SQL, for the queries of nexmark.sql that it cannot run as written.

-- q5_count: each bid is in the five windows that started in the ten seconds up to it
SELECT auction, window_start, window_start + INTERVAL 10 SECOND AS window_end, count(*) AS bids
FROM (
  SELECT auction, time_bucket(INTERVAL 2 SECOND, date_time) - to_seconds(2 * hops) AS window_start
  FROM bid, range(5) AS earlier(hops)
)
GROUP BY auction, window_start;
