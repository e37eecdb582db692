-- Queries over the table that clicks_data.py writes, in Flink's SQL.

-- flatten: every click, as flat columns
SELECT id, date_time, c.visitor.id AS visitor_id, c.visitor.country AS country, c.page.url AS url,
       c.page.timing.load_ms AS load_ms, c.page.timing.size_bytes AS page_bytes
FROM click c;

-- pages: the views, visitors and slowest load of each page and minute
SELECT url, window_start, COUNT(*) AS clicks, COUNT(DISTINCT visitor_id) AS visitors,
       MAX(load_ms) AS slowest_ms
FROM (
  SELECT c.page.url AS url, c.visitor.id AS visitor_id, c.page.timing.load_ms AS load_ms,
         window_start, window_end
  FROM TABLE(TUMBLE(TABLE click, DESCRIPTOR(date_time), INTERVAL '1' MINUTE)) c
)
GROUP BY url, window_start, window_end;

-- visits: each visitor's sessions
WITH flat AS (SELECT c.visitor.id AS visitor_id, c.page.timing.size_bytes AS page_bytes, date_time FROM click c)
SELECT visitor_id, window_start, window_end, COUNT(*) AS clicks, SUM(page_bytes) AS visit_bytes
FROM TABLE(SESSION(TABLE flat PARTITION BY visitor_id, DESCRIPTOR(date_time), INTERVAL '5' SECOND))
GROUP BY visitor_id, window_start, window_end;

-- unique_clicks: each click once, within its minute
SELECT id, date_time, url
FROM (
  SELECT id, date_time, c.page.url AS url,
         ROW_NUMBER() OVER (PARTITION BY window_start, window_end, id ORDER BY date_time) AS place
  FROM TABLE(TUMBLE(TABLE click, DESCRIPTOR(date_time), INTERVAL '1' MINUTE)) c
)
WHERE place = 1;
