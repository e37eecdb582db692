
-- case: top three
-- updating
SELECT * FROM (SELECT k, v, ts, row_number() OVER (PARTITION BY k ORDER BY v DESC, ts) AS spot FROM t) WHERE spot <= 3

-- case: top three of identical rows
-- updating
SELECT k, flag FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY flag) <= 3

-- case: rank with ties
-- updating
SELECT k, v, rank() OVER (PARTITION BY k ORDER BY v DESC) AS spot FROM t QUALIFY spot < 4

-- case: dense rank with ties and NULL first
-- updating
SELECT k, v, ts, dense_rank() OVER (PARTITION BY k ORDER BY v NULLS FIRST) AS spot FROM t QUALIFY 2 >= spot

-- case: only the second
-- updating
SELECT k, v FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY v) = 2

-- case: places in a list
-- updating
SELECT v, row_number() OVER (ORDER BY v) AS spot FROM t QUALIFY spot IN (1, 30, 60)

-- case: a filter between the ranking and its limit
-- updating
SELECT * FROM (SELECT * FROM (SELECT v, flag, rank() OVER (ORDER BY v) AS spot FROM t) WHERE flag) WHERE spot <= 20

-- case: two limits on one ranking
-- updating
SELECT v, rank() OVER (ORDER BY v) AS spot FROM t QUALIFY spot <= 40 AND spot < 20

-- case: a ranking that is also read whole
-- updating
WITH ranked AS (SELECT v, dense_rank() OVER (ORDER BY v) AS spot FROM t)
SELECT * FROM ranked WHERE spot = 1 UNION ALL SELECT max(v), max(spot) FROM ranked

-- case: row numbers of changes
-- updating
SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v DESC) AS spot FROM changes QUALIFY spot <= 2

-- case: ranks of changes
-- updating
SELECT k, v, ts, rank() OVER (PARTITION BY flag ORDER BY v) AS spot FROM changes QUALIFY spot <= 3

-- case: dense ranks of counts
-- updating
SELECT k, n, dense_rank() OVER (ORDER BY n DESC) AS spot FROM (SELECT k, v, count(*) AS n FROM t GROUP BY ALL) QUALIFY spot <= 2

-- case: NaN ranks above infinity
-- updating
SELECT x FROM outliers ORDER BY x DESC LIMIT 6

-- case: nested keys and order
-- updating
SELECT place, tags FROM t QUALIFY dense_rank() OVER (PARTITION BY place ORDER BY tags DESC) = 1

-- case: limit and offset
-- updating
SELECT k, n FROM (SELECT k, v, count(*) AS n FROM t GROUP BY ALL) ORDER BY n DESC, k LIMIT 5 OFFSET 2

-- case: limit by what is not selected
-- updating
SELECT k FROM t ORDER BY price * v DESC, k LIMIT 4

-- case: limit with ties
-- updating
SELECT k, v FROM t ORDER BY v FETCH FIRST 2 ROWS WITH TIES
-- batch
SELECT k, v FROM t QUALIFY rank() OVER (ORDER BY v) <= 2

-- case: a limit beyond the rows
-- updating
SELECT v FROM changes ORDER BY v LIMIT 1000

-- case: limit without order
-- updating
SELECT count(*) FROM (SELECT * FROM t LIMIT 7)

-- case: limit 0
-- updating
SELECT v FROM t ORDER BY v LIMIT 0
-- no rows

-- case: the first rows by event time
-- append-only
SELECT ts FROM t ORDER BY ts LIMIT 5

-- case: distinct on
-- updating
SELECT DISTINCT ON (k) k, v FROM t ORDER BY k, v DESC

-- case: keeping the first by event time
-- append-only
SELECT k, v, ts FROM t QUALIFY row_number() OVER (PARTITION BY k, v ORDER BY ts) = 1

-- case: keeping the last by event time
-- updating
SELECT k, v, ts FROM t QUALIFY row_number() OVER (PARTITION BY k, v ORDER BY ts DESC) = 1

-- case: keeping any one
-- append-only
SELECT k, v FROM t QUALIFY row_number() OVER (PARTITION BY k, v) = 1

-- case: the first by event time feeds a window
-- append-only
SELECT window_start, count(*) FROM TABLE(TUMBLE((
  SELECT k, ts FROM t QUALIFY row_number() OVER (PARTITION BY k, v ORDER BY ts) = 1
), DESCRIPTOR(ts), INTERVAL 10 SECOND)) GROUP BY window_start, window_end
-- batch
SELECT time_bucket(INTERVAL 10 SECOND, ts), count(*) FROM (SELECT min(ts) AS ts FROM t GROUP BY k, v) GROUP BY 1

-- case: top two of each window
-- append-only
SELECT k, n, window_end FROM (
  SELECT k, window_end, count(*) AS n, row_number() OVER (PARTITION BY window_end ORDER BY count(*) DESC, k) AS spot
  FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL 10 SECOND)) GROUP BY k, window_start, window_end
) WHERE spot <= 2
-- batch
SELECT k, count(*) AS n, window_end FROM tumbled(t, 10) GROUP BY k, window_end
QUALIFY row_number() OVER (PARTITION BY window_end ORDER BY n DESC, k) <= 2

-- case: the top rows of each hopping window
-- append-only
SELECT window_start, v FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL 5 SECOND, INTERVAL 10 SECOND))
QUALIFY rank() OVER (PARTITION BY window_start, window_end ORDER BY v DESC) <= 2
-- batch
SELECT window_start, v FROM hopped(t, 10, 5) QUALIFY rank() OVER (PARTITION BY window_start ORDER BY v DESC) <= 2

-- case: a rank with an order of its own
-- updating
SELECT v FROM t QUALIFY rank(ORDER BY v) OVER (ORDER BY k) <= 2

-- case: a row number with an order of its own
-- updating
SELECT k, v FROM t QUALIFY row_number(ORDER BY v) OVER (PARTITION BY k) = 1

-- case: limit all
-- append-only
SELECT v FROM t LIMIT ALL
