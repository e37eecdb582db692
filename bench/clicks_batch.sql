-- The same questions in DuckDB's SQL, for the queries of clicks.sql that it cannot run as written.

-- pages: windows are buckets
SELECT page.url AS url, date_trunc('minute', date_time) AS window_start, count(*) AS clicks,
       count(DISTINCT visitor.id) AS visitors, max(page.timing.load_ms) AS slowest_ms
FROM click GROUP BY ALL;

-- visits: a session starts at each click that follows a gap
SELECT visitor_id, min(date_time) AS window_start, max(date_time) + INTERVAL 5 SECOND AS window_end,
       count(*) AS clicks, sum(page_bytes)::BIGINT AS visit_bytes
FROM (
  SELECT *, count_if(is_first) OVER (PARTITION BY visitor_id ORDER BY date_time) AS session_number
  FROM (
    SELECT visitor.id AS visitor_id, page.timing.size_bytes AS page_bytes, date_time, coalesce(
      date_time >= lag(date_time) OVER (PARTITION BY visitor.id ORDER BY date_time) + INTERVAL 5 SECOND,
      true
    ) AS is_first
    FROM click
  )
)
GROUP BY visitor_id, session_number;

-- unique_clicks: a repeated click is the same in every column
SELECT DISTINCT id, date_time, page.url AS url FROM click;
