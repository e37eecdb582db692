-- The same questions in DuckDB's SQL, for the queries of nexmark.sql that it cannot run as written.

-- q5_count: each bid is in the five windows that started in the ten seconds up to it
SELECT auction, window_start, window_start + INTERVAL 10 SECOND AS window_end, count(*) AS bids
FROM (
  SELECT auction, time_bucket(INTERVAL 2 SECOND, date_time) - to_seconds(2 * hops) AS window_start
  FROM bid, range(5) AS earlier(hops)
)
GROUP BY auction, window_start;

-- q5: the auctions that no other beats in their window
SELECT auction, count(*) AS bids
FROM bid, range(5) AS earlier(hops)
GROUP BY auction, time_bucket(INTERVAL 2 SECOND, date_time) - to_seconds(2 * hops)
QUALIFY bids = max(bids) OVER (
  PARTITION BY time_bucket(INTERVAL 2 SECOND, date_time) - to_seconds(2 * hops)
);

-- q7: a bid at the very end of a window can match that window too
SELECT auction, price, bidder, date_time, extra
FROM bid JOIN (
  SELECT max(price) AS highest, time_bucket(INTERVAL 10 SECOND, date_time) AS opened
  FROM bid GROUP BY opened
) ON price = highest AND date_time BETWEEN opened AND opened + INTERVAL 10 SECOND;

-- q8: windows are buckets
SELECT DISTINCT p.id, p.name, time_bucket(INTERVAL 10 SECOND, p.date_time) AS window_start
FROM person p JOIN auction a ON p.id = a.seller
AND time_bucket(INTERVAL 10 SECOND, p.date_time) = time_bucket(INTERVAL 10 SECOND, a.date_time);

-- q10: strftime's patterns
SELECT auction, bidder, price, date_time, extra,
       strftime(date_time, '%Y-%m-%d') AS dt, strftime(date_time, '%H:%M') AS hm
FROM bid;

-- q11: a session starts at each bid that follows a gap
SELECT bidder, count(*) AS bids, min(date_time) AS window_start,
       max(date_time) + INTERVAL 10 SECOND AS window_end
FROM (
  SELECT *, count_if(is_first) OVER (PARTITION BY bidder ORDER BY date_time) AS session_number
  FROM (
    SELECT bidder, date_time, coalesce(
      date_time >= lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) + INTERVAL 10 SECOND,
      true
    ) AS is_first
    FROM bid
  )
)
GROUP BY bidder, session_number;

-- q16: strftime's patterns
SELECT channel, strftime(date_time, '%Y-%m-%d') AS bid_day,
       max(strftime(date_time, '%H:%M')) AS last_minute,
       count(*) AS bids,
       count(*) FILTER (WHERE price < 10000) AS low_bids,
       count(DISTINCT bidder) AS bidders,
       count(DISTINCT bidder) FILTER (WHERE price < 10000) AS low_bidders,
       count(DISTINCT auction) AS auctions,
       count(DISTINCT auction) FILTER (WHERE price >= 1000000) AS high_auctions
FROM bid
GROUP BY ALL;

-- q22: lists count from 1
SELECT auction, bidder, price, channel, split(url, '/')[4] AS dir1,
       split(url, '/')[5] AS dir2, split(url, '/')[6] AS dir3
FROM bid;
