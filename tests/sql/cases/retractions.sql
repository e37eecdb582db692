
-- case: a table of changes
-- updating
SELECT * FROM changes

-- case: a table of changes with a key
-- updating
SELECT * FROM keyed

-- case: no column of a table with a key
-- updating
SELECT count(*) FROM keyed

-- case: a filter on a table with a key
-- updating
SELECT k FROM keyed WHERE v > 2

-- case: counts, sums and extremes
-- updating
SELECT k, count(*), count(v), sum(v), sum(big), sum(u), sum(price), avg(v), avg(price), min(v), max(ts), min(price),
       max(flag), min(day), max(zoned), max(tags), min(place), count_if(flag)
FROM changes GROUP BY k

-- case: sums forget outliers, NaN and infinities
-- updating
SELECT k, sum(x), avg(x), sum(DISTINCT x), min(x), max(x) FROM outliers GROUP BY k

-- case: a sum with no keys forgets them too
-- updating
SELECT sum(x), avg(x), sum(big), max(x), min(big) FROM outliers

-- case: variances forget outliers, NaN and infinities
-- updating
SELECT k, var_pop(x), var_samp(x), stddev_pop(x), stddev_samp(big) FROM outliers GROUP BY k
-- only at the end

-- case: regressions forget outliers, NaN and infinities
-- updating
SELECT k, covar_pop(v, x), covar_samp(x, v), corr(v, x), regr_count(v, x), regr_avgx(v, x), regr_avgy(v, x),
       regr_sxx(v, x), regr_syy(v, x), regr_sxy(v, x), regr_slope(v, x), regr_intercept(v, x), regr_r2(v, x)
FROM outliers GROUP BY k
-- only at the end

-- case: percentiles forget outliers, NaN and infinities
-- updating
SELECT k, median(x), quantile_cont(x, 0.99), quantile_disc(x, 1), approx_quantile(x, 0.5) FROM outliers GROUP BY k
-- batch
SELECT k, median(x), quantile_cont(x, 0.99), quantile_disc(x, 1), quantile_cont(x, 0.5) FROM outliers GROUP BY k

-- case: NaN and infinities as keys
-- updating
SELECT x, count(*) FROM outliers GROUP BY x

-- case: distinct forms
-- updating
SELECT k, count(DISTINCT v), sum(DISTINCT v), avg(DISTINCT price), count(*), approx_count_distinct(flag) FROM changes GROUP BY k
-- batch
SELECT k, count(DISTINCT v), sum(DISTINCT v), avg(DISTINCT price), count(*), count(DISTINCT flag) FROM changes GROUP BY k

-- case: bool and bit aggregates
-- updating
SELECT k, bool_and(v > -3), bool_or(flag), bit_and(v), bit_or(v), bit_xor(v), bit_xor(u), bit_and(big) FROM changes GROUP BY k

-- case: statistics of one row and of equal values
-- updating
SELECT v, k, var_samp(v), var_pop(v / 3.0), corr(v / 3.0, x), regr_slope(x, v / 3.0), regr_r2(v, x) FROM changes GROUP BY v, k

-- case: a variance far from zero
-- updating
SELECT k, var_pop(v + 1e15), covar_pop(v - 1e15, v + 1e14) FROM changes GROUP BY k
-- batch
SELECT k, var_pop(v), covar_pop(v, v) FROM changes GROUP BY k

-- case: arrays and strings in order
-- updating
SELECT flag, array_agg(v ORDER BY ts DESC, v), list(DISTINCT k ORDER BY k), string_agg(k, '-' ORDER BY v, k) FROM changes GROUP BY flag

-- case: first, last, arg_min and arg_max
-- updating
SELECT k, first(v ORDER BY ts, v), last(v ORDER BY ts, v), first(v ORDER BY ts DESC, v), arg_min(v * 2, v), arg_max(x::TEXT, x)
FROM outliers GROUP BY k

-- case: every row is retracted
-- updating
SELECT count(*), sum(x), sum(v), min(x), avg(big), var_pop(v), list(v ORDER BY v), bit_or(v) FROM outliers WHERE NOT abs(x) < 1e9

-- case: groups go when their rows do
-- updating
SELECT ts, count(*) FROM changes GROUP BY ts

-- case: distinct rows
-- updating
SELECT DISTINCT k, v FROM changes

-- case: aggregates of aggregates
-- updating
SELECT n, count(*), min(k), max(s), avg(s), sum(f), count(DISTINCT s), bit_or(s), median(s), var_samp(f), list(k ORDER BY k DESC)
FROM (SELECT k, v, count(*) % 3 AS n, sum(v) AS s, sum(x) AS f FROM t GROUP BY k, v) GROUP BY n

-- case: a window over changes is an ordinary group
-- updating
SELECT window_start, count(*) FROM TABLE(TUMBLE(TABLE changes, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end
-- batch
SELECT window_start, count(*) FROM tumbled(changes, 10) GROUP BY 1

-- case: bits of every width
-- updating
SELECT k, bit_and(v::TINYINT), bit_xor(v::SMALLINT), bit_or(abs(v)::UTINYINT), bit_and(u), bit_xor(big), bit_or(0), bit_and(-1)
FROM changes GROUP BY k
