
-- case: inner
-- append-only
SELECT a.k, a.v, b.x FROM t a JOIN other b ON a.k = b.k AND a.v = b.v

-- case: a query that starts with FROM
-- append-only
FROM (SELECT v FROM t) a, (SELECT k FROM plain) b JOIN (VALUES ('a')) c (wanted) ON k = wanted

-- case: inner with an inequality and a filter
-- append-only
SELECT a.k, a.v, b.x FROM t a JOIN other b ON a.k = b.k AND a.v < b.v WHERE b.flag

-- case: left, with a condition on the left side
-- updating
SELECT a.k, a.v, b.x FROM t a LEFT JOIN other b ON a.k = b.k AND a.v < b.v AND a.flag

-- case: right
-- updating
SELECT a.k, b.k, b.v FROM t a RIGHT JOIN other b ON a.v = b.v + 6

-- case: full, of a table with itself
-- updating
SELECT a.k, a.v, b.k, b.v FROM t a FULL JOIN t b ON a.v = b.v + 5 AND a.x > b.x

-- case: full with no equality
-- updating
SELECT a.v, b.v FROM t a FULL JOIN other b ON a.v > b.v + 8

-- case: left, keeping only the unmatched
-- updating
SELECT a.k, a.v FROM t a LEFT JOIN other b ON a.k = b.k AND a.v = b.v WHERE b.ts IS NULL

-- case: a constant of the padded side becomes NULL
-- updating
SELECT a.v, b.one, b.known FROM t a LEFT JOIN (SELECT ts, 1 AS one, coalesce(v, 0) AS known FROM other) b ON a.ts = b.ts + to_days(0 * a.v)

-- case: cross, reading no column
-- updating
SELECT count(*) FROM t, other

-- case: NULL keys that match
-- append-only
SELECT a.k, a.v FROM t a JOIN other b ON a.k IS NOT DISTINCT FROM b.k AND a.v IS NOT DISTINCT FROM b.v

-- case: keys of different types
-- append-only
SELECT a.v, b.big FROM t a JOIN other b ON a.v = b.big AND a.price = b.price::DECIMAL(20, 4) AND a.u = b.v
UNION ALL SELECT a.v, b.big FROM t a JOIN other b ON a.v = b.big AND a.x = b.x::FLOAT

-- case: nested keys
-- append-only
SELECT a.tags, b.place FROM t a JOIN other b ON a.tags = b.tags AND a.place = b.place AND a.v = b.v

-- case: using, in a full join of aggregates
-- updating
SELECT * FROM (SELECT k, count(*) AS n FROM t GROUP BY k) a FULL JOIN (SELECT k, max(v) AS m FROM other GROUP BY k) b USING (k)

-- case: natural
-- append-only
SELECT * FROM (SELECT k, v, flag FROM t) NATURAL JOIN (SELECT v, k, x FROM other)

-- case: semi
-- append-only
SELECT k, v FROM t SEMI JOIN other USING (k, v)

-- case: anti
-- updating
SELECT k, v FROM t ANTI JOIN other USING (k, v)

-- case: three tables
-- updating
SELECT a.v, b.k, c.x FROM t a LEFT JOIN other b ON a.ts = b.ts AND a.k = b.k RIGHT JOIN plain c ON c.v = b.v AND c.flag

-- case: inner, of changes
-- updating
SELECT a.k, a.v, b.id FROM changes a JOIN keyed b ON a.k = b.k AND a.v <= b.v

-- case: left, of changes
-- updating
SELECT a.k, a.v, b.id FROM changes a LEFT JOIN keyed b ON a.v = b.id AND a.k <> b.k

-- case: right, of new rows and changes
-- updating
SELECT a.k, b.k, b.v FROM t a RIGHT JOIN changes b ON a.ts = b.ts

-- case: full, of changes with themselves
-- updating
SELECT a.k, a.v, b.k, b.v FROM changes a FULL JOIN changes b ON a.k = b.k AND a.v = b.v + 1

-- case: NaN joins NaN
-- updating
SELECT a.x, count(*) FROM outliers a JOIN outliers b ON a.x = b.x GROUP BY a.x

-- case: left, with an empty side
-- updating
SELECT a.v, b.v FROM t a LEFT JOIN nothing b USING (k)

-- case: inner, with an empty side
-- append-only
SELECT a.v, b.v FROM t a JOIN nothing b USING (k)
-- no rows

-- case: a condition that is never true
-- updating
SELECT a.v, b.v FROM t a FULL JOIN other b ON false

-- case: values
-- append-only
SELECT k, name FROM t JOIN (VALUES ('a', 'A'), ('b', 'B')) names (letter, name) ON k = letter

-- case: interval
-- append-only
SELECT a.k, a.ts, b.ts FROM t a JOIN other b ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL 1 SECOND AND a.ts + INTERVAL 3 SECOND

-- case: interval, left
-- append-only
SELECT a.k, a.ts, b.ts FROM t a LEFT JOIN other b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 2 SECOND

-- case: interval, right, wholly in the past
-- append-only
SELECT b.k, a.ts, b.ts FROM t a RIGHT JOIN other b ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL 9 SECOND AND a.ts - INTERVAL 5 SECOND

-- case: interval, full, with open bounds and an inequality
-- append-only
SELECT a.k, a.ts, b.ts FROM t a FULL JOIN other b ON a.k = b.k AND b.ts > a.ts AND b.ts < a.ts + INTERVAL 3 SECOND AND a.v <> b.v

-- case: interval, with bounds that nothing meets
-- append-only
SELECT a.ts, b.ts FROM t a LEFT JOIN other b ON b.ts BETWEEN a.ts + INTERVAL 2 SECOND AND a.ts

-- case: interval, anti
-- append-only
SELECT a.k, a.ts FROM t a ANTI JOIN other b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 2 SECOND

-- case: equal times in where
-- append-only
SELECT a.k, a.ts, b.v FROM t a, other b WHERE a.ts = b.ts

-- case: an interval join feeds a window
-- append-only
SELECT window_start, count(*), count(v) FROM TABLE(TUMBLE((
  SELECT a.ts, b.v FROM t a LEFT JOIN other b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 4 SECOND
), DESCRIPTOR(ts), INTERVAL 10 SECOND)) GROUP BY window_start, window_end
-- batch
WITH joined AS (SELECT a.ts, b.v FROM t a LEFT JOIN other b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL 4 SECOND)
SELECT window_start, count(*), count(v) FROM tumbled(joined, 10) GROUP BY 1

-- case: windows joined with their own maximum
-- append-only
WITH c AS (SELECT k, window_start, window_end, count(*) AS n FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL 2 SECOND, INTERVAL 10 SECOND))
           GROUP BY k, window_start, window_end)
SELECT c.k, c.n FROM c JOIN (SELECT window_start, window_end, max(n) AS most FROM c GROUP BY window_start, window_end) m
  ON c.window_start = m.window_start AND c.window_end = m.window_end AND c.n >= m.most
-- batch
SELECT k, count(*) AS n FROM hopped(t, 10, 2) GROUP BY k, window_end QUALIFY n = max(n) OVER (PARTITION BY window_end)

-- case: windows, left
-- append-only
SELECT a.k, a.w.start, b.w, b.n FROM (SELECT k, tumble(INTERVAL 5 SECOND) AS w FROM t GROUP BY k, w) a
LEFT JOIN (SELECT k, tumble(INTERVAL 5 SECOND) AS w, count(*) AS n FROM other GROUP BY k, w) b ON a.k = b.k AND a.w = b.w
-- batch
SELECT a.k, a.window_start, b.w, b.n FROM (SELECT DISTINCT k, window_start FROM tumbled(t, 5)) a
LEFT JOIN (SELECT k, window_start, (window_start, window_end) AS w, count(*) AS n FROM tumbled(other, 5) GROUP BY ALL) b USING (k, window_start)

-- case: rows of windows, full
-- append-only
SELECT a.v, b.v, a.window_start, b.window_end
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL 5 SECOND)) a FULL JOIN TABLE(TUMBLE(TABLE other, DESCRIPTOR(ts), INTERVAL 5 SECOND)) b
  ON a.v = b.v AND a.window_start = b.window_start AND a.window_end = b.window_end
-- batch
SELECT a.v, b.v, a.window_start, b.window_end FROM tumbled(t, 5) a FULL JOIN tumbled(other, 5) b ON a.v = b.v AND a.window_start = b.window_start
