
-- case: running aggregates and ranks
-- append-only
SELECT k, ts, sum(v) OVER w, avg(x) OVER w, min(k) OVER w, bool_or(flag) OVER w, sum(price) OVER w, rank() OVER w, dense_rank() OVER w
FROM t WINDOW w AS (PARTITION BY k ORDER BY ts)

-- case: running aggregates of every value
-- append-only
SELECT k, ts, median(v) OVER w, count(DISTINCT v) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY ts)

-- case: running statistics and bits
-- append-only
SELECT k, ts, var_pop(x) OVER w, stddev(v) OVER w, covar_pop(v, x) OVER w, regr_count(v, x) OVER w, bit_or(v) OVER w, bit_xor(v) OVER w
FROM t WINDOW w AS (PARTITION BY k ORDER BY ts)

-- case: first and last values so far
-- append-only
SELECT ts, v, first_value(v) OVER w, last_value(v) OVER w, first_value(v IGNORE NULLS) OVER w, last_value(v IGNORE NULLS) OVER w
FROM t WINDOW w AS (PARTITION BY k ORDER BY ts, v DESC NULLS FIRST ROWS UNBOUNDED PRECEDING)

-- case: a running sum with a filter and no partition
-- append-only
SELECT ts, sum(v) FILTER (WHERE flag) OVER (ORDER BY ts), count_if(flag) OVER (ORDER BY ts) FROM t

-- case: a range of time
-- append-only
SELECT k, ts, count(*) OVER w, sum(x) OVER w, max(v) OVER w
FROM t WINDOW w AS (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL 5 SECOND PRECEDING AND CURRENT ROW)

-- case: a range that ends before the row
-- append-only
SELECT ts, sum(v) OVER (ORDER BY ts RANGE BETWEEN INTERVAL 9 SECOND PRECEDING AND INTERVAL 2 SECOND PRECEDING) FROM t

-- case: lag and rows
-- append-only
SELECT k, ts, v, lag(v, 2, -1) OVER w, sum(v) OVER (w ROWS 3 PRECEDING), max(v) OVER (w ROWS UNBOUNDED PRECEDING)
FROM t WINDOW w AS (PARTITION BY k ORDER BY ts, v)

-- case: lag that skips NULL
-- append-only
SELECT ts, v, lag(v IGNORE NULLS) OVER (PARTITION BY k ORDER BY ts, v) FROM t

-- case: rows beside a range
-- append-only
SELECT ts, lag(ts) OVER w, count(*) OVER (w RANGE INTERVAL 7 SECOND PRECEDING) FROM t WINDOW w AS (PARTITION BY k ORDER BY ts)

-- case: groups and exclusion
-- append-only
SELECT ts, sum(v) OVER (ORDER BY ts GROUPS 2 PRECEDING), count(*) OVER (ORDER BY ts RANGE UNBOUNDED PRECEDING EXCLUDE TIES) FROM t

-- case: two partitionings
-- append-only
SELECT ts, k, flag, count(*) OVER (PARTITION BY k ORDER BY ts), count(*) OVER (PARTITION BY flag ORDER BY ts) FROM t

-- case: row numbers by arrival
-- append-only
SELECT k, row_number() OVER (PARTITION BY k) FROM t

-- case: lead and ntile
-- updating
SELECT k, ts, v, lead(v) OVER w, ntile(3) OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY ts, v)

-- case: whole partitions
-- updating
SELECT k, x, sum(x) OVER (PARTITION BY flag), count(*) OVER (), v - avg(v) OVER (PARTITION BY k) FROM t

-- case: rows on both sides
-- updating
SELECT ts, v, sum(v) OVER (PARTITION BY k ORDER BY ts, v ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING) FROM t

-- case: a range of numbers
-- updating
SELECT v, count(*) OVER (ORDER BY v DESC RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING), sum(u) OVER (ORDER BY price) FROM t

-- case: relative ranks
-- updating
SELECT v, percent_rank() OVER w, cume_dist() OVER w FROM t WINDOW w AS (PARTITION BY k ORDER BY v)

-- case: over changes
-- updating
SELECT k, ts, v, lag(v) OVER w, sum(v) OVER (w ROWS 2 PRECEDING), row_number() OVER w FROM changes WINDOW w AS (PARTITION BY k ORDER BY ts, v)

-- case: over aggregates
-- updating
SELECT k, sum(v), sum(sum(v)) OVER (ORDER BY k), count(*) * 100 / sum(count(*)) OVER () FROM t GROUP BY k

-- case: lists and nested values
-- updating
SELECT v, list(v) OVER (PARTITION BY k ORDER BY v ROWS 2 PRECEDING), max(place) OVER (PARTITION BY tags) FROM t

-- case: ordered by the key and by a constant
-- updating
SELECT k, rank() OVER (PARTITION BY k ORDER BY k), count(*) OVER (PARTITION BY 1 ORDER BY 'a') FROM t
-- batch
SELECT k, 1, count(*) OVER () FROM t

-- case: by a time with no watermark
-- updating
SELECT ts, count(*) OVER (ORDER BY ts) FROM plain

-- case: no rows
-- append-only
SELECT lag(v) OVER (ORDER BY ts), sum(v) OVER (ORDER BY ts) FROM nothing
-- no rows

-- case: ranks see ties through a frame of rows
-- updating
SELECT v, rank() OVER w, dense_rank() OVER w, percent_rank() OVER w, cume_dist() OVER w FROM t WINDOW w AS (ORDER BY v ROWS 2 PRECEDING)

-- case: a frame of rows excludes ties
-- updating
SELECT v, count(*) OVER (ORDER BY v ROWS 9 PRECEDING EXCLUDE GROUP), count(*) OVER (ORDER BY v ROWS 9 PRECEDING EXCLUDE TIES) FROM t

-- case: a running regression, and the average of times
-- append-only
SELECT ts, corr(v, x) OVER w, regr_slope(x, v) OVER w, regr_avgx(v, x) OVER w, var_samp(v) FILTER (WHERE flag) OVER w, avg(ts) OVER w
FROM t WINDOW w AS (PARTITION BY k ORDER BY ts)

-- case: the last value of a frame of rows is the row's own, even among ties
-- append-only
SELECT v, last_value(v IGNORE NULLS) OVER w, last_value(v) OVER w FROM t WHERE v IS NOT NULL WINDOW w AS (ORDER BY ts ROWS UNBOUNDED PRECEDING)

-- case: filling forward
-- append-only
SELECT ts, k, last_value(upper(k) IGNORE NULLS) OVER w, first_value(1) OVER w, first_value(tags IGNORE NULLS) OVER w FROM t WINDOW w AS (PARTITION BY flag ORDER BY ts, k, tags)

-- case: ranges of dates, decimals and months
-- updating
SELECT day, price, count(*) OVER (ORDER BY day RANGE INTERVAL 1 DAY PRECEDING), count(*) OVER (ORDER BY day RANGE INTERVAL 36 HOUR PRECEDING),
       sum(v) OVER (ORDER BY price DESC RANGE BETWEEN 0.5 PRECEDING AND 2 FOLLOWING), count(*) OVER (ORDER BY zoned RANGE INTERVAL 1 MONTH PRECEDING)
FROM plain

-- case: lag and lead with defaults, and offsets that are columns or far away
-- updating
SELECT ts, v, lag(k, 0) OVER w, lead(v, 2, v + 1) OVER w, lag(v, v) OVER w, lead(price, 9000000000000000000, 1) OVER w, lag(NULL) OVER w, lead(7) OVER w
FROM plain WINDOW w AS (ORDER BY ts, v, k, price)

-- case: frames that hold no row
-- updating
SELECT ts, count(*) OVER w, sum(v) OVER w, min(k) OVER w, stddev(v) OVER w, first_value(v) OVER w, bool_and(flag) OVER w, count_if(flag) OVER w
FROM plain WINDOW w AS (ORDER BY ts, v ROWS BETWEEN 1 PRECEDING AND 2 PRECEDING)
