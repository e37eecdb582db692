
-- case: counts, sums and extremes
-- updating
SELECT k, count(*), count(v), sum(v), sum(big), sum(u), sum(price), sum(x), avg(v), avg(price), avg(x),
       min(v), max(ts), min(price), max(flag), min(day), max(zoned), max(k), count_if(flag)
FROM t GROUP BY k

-- case: distinct forms beside plain ones
-- updating
SELECT k, count(DISTINCT v), sum(DISTINCT v), avg(DISTINCT price), max(DISTINCT x), count(DISTINCT (v, flag)),
       count(*) / count(DISTINCT flag), sum(v)
FROM t GROUP BY k HAVING count(flag) > 0

-- case: bool and bit aggregates
-- updating
SELECT v, bool_and(flag), bool_or(flag), bit_and(big), bit_or(u), bit_xor(big), bit_xor(DISTINCT big) FROM t GROUP BY v

-- case: variances
-- updating
SELECT k, var_pop(x), var_samp(v), stddev_pop(price), stddev(x), variance(DISTINCT v), sem(x) FROM t GROUP BY k

-- case: covariances and regressions
-- updating
SELECT k, covar_pop(v, x), covar_samp(v, x), corr(v, x), regr_count(v, x), regr_avgx(v, x), regr_avgy(v, x),
       regr_sxx(v, x), regr_syy(v, x), regr_sxy(v, x), regr_slope(v, x), regr_intercept(v, x), regr_r2(v, x)
FROM t GROUP BY k

-- case: statistics of one row and of equal values
-- updating
SELECT v, k, var_samp(v), var_pop(v), corr(v, x), regr_slope(x, v), regr_r2(v, x), regr_intercept(x, v) FROM t GROUP BY v, k

-- case: a variance far from zero
-- updating
SELECT k, var_pop(v + 1e6), covar_pop(v + 1e6, v - 1e6) FROM t GROUP BY k
-- batch
SELECT k, var_pop(v), covar_pop(v, v) FROM t GROUP BY k

-- case: medians and percentiles
-- updating
SELECT k, median(v), median(price), median(ts), median(k), quantile_cont(x, 0.3), quantile_disc(v, [0.1, 0.9]),
       percentile_disc(0.5) WITHIN GROUP (ORDER BY v), percentile_cont(0.25) WITHIN GROUP (ORDER BY x DESC)
FROM t GROUP BY k

-- case: approximate aggregates are exact
-- updating
SELECT k, approx_count_distinct(v), approx_distinct(stamp), approx_quantile(x, 0.5), approx_percentile_cont(x, 0.9) FROM t GROUP BY k
-- batch
SELECT k, count(DISTINCT v), count(DISTINCT stamp), quantile_cont(x, 0.5), quantile_cont(x, 0.9) FROM t GROUP BY k

-- case: arrays and strings in order
-- updating
SELECT flag, array_agg(v ORDER BY ts DESC, v), list(DISTINCT k ORDER BY k DESC NULLS FIRST),
       string_agg(k, '-' ORDER BY v, k), string_agg(DISTINCT k ORDER BY k), list(v ORDER BY v) FILTER (WHERE v > 99)
FROM t GROUP BY flag

-- case: first and last by order
-- updating
SELECT k, first(v ORDER BY ts, v), last(v ORDER BY ts, v), first(x ORDER BY v DESC, x), last(tags ORDER BY v NULLS FIRST, tags),
       any_value(v ORDER BY v DESC)
FROM t GROUP BY k

-- case: first and last by event time
-- updating
SELECT k, first(ts), last(ts) FROM t GROUP BY k
-- batch
SELECT k, min(ts), max(ts) FROM t GROUP BY k

-- case: arg_min and arg_max
-- updating
SELECT k, arg_min(v * 2, v), arg_max(x::TEXT, x), min_by(ts, ts), arg_max_null(nullif(v, 7), v) FROM t GROUP BY k

-- case: other aggregates of every value
-- updating
SELECT flag, mad(v), entropy(v), product(sign(v) + 2), histogram(k), skewness(x), kurtosis(x), avg(ts) FROM t GROUP BY flag

-- case: filters
-- updating
SELECT k, count(*) FILTER (WHERE flag), sum(12 / v) FILTER (WHERE v <> 0), min(x) FILTER (WHERE false),
       count(DISTINCT v) FILTER (WHERE flag), median(v) FILTER (WHERE v > 2)
FROM t GROUP BY k
-- batch
SELECT k, count(*) FILTER (WHERE flag), sum(12 / nullif(v, 0)), NULL,
       count(DISTINCT v) FILTER (WHERE flag), median(v) FILTER (WHERE v > 2)
FROM t GROUP BY k

-- case: no keys
-- updating
SELECT count(*), sum(v), max(k), avg(x), count(DISTINCT k) FROM t

-- case: no keys and no rows
-- updating
SELECT count(*), sum(v), max(k), avg(x), var_pop(x), list(v), count(DISTINCT k), bool_or(flag), median(v) FROM nothing

-- case: no keys, and every row filtered out
-- updating
SELECT count(*), sum(v), min(x) FROM t WHERE v > 100

-- case: no keys and no aggregate but a having
-- updating
SELECT 'many' FROM t HAVING count(*) > 50

-- case: an aggregate of an aggregate of no rows
-- updating
SELECT count(*), sum(n), max(s) FROM (SELECT count(*) AS n, sum(v) AS s FROM nothing)

-- case: having, which groups pass and then fail
-- updating
SELECT k, v, count(*) FROM t GROUP BY k, v HAVING count(*) % 2 = 1

-- case: three levels
-- updating
SELECT m, count(*) FROM (SELECT n, max(k) AS m FROM (SELECT k, v, count(*) AS n FROM t GROUP BY k, v) GROUP BY n) GROUP BY m

-- case: nested keys and values
-- updating
SELECT tags, place, min(tags), max(place), count(DISTINCT tags), list(DISTINCT place ORDER BY place) FROM t GROUP BY tags, place

-- case: keys of every flat type
-- updating
SELECT u, price, flag, x, count(*) FROM t GROUP BY ALL UNION ALL SELECT NULL, NULL, NULL, epoch(day), count(zoned) FROM t GROUP BY day

-- case: an interval as key and as value
-- updating
SELECT to_days(v) AS span, max(to_hours(v)), count(DISTINCT ts - day) FROM t GROUP BY span

-- case: a map as key
-- updating
SELECT MAP {'v': v % 2} AS m, count(*) FROM t GROUP BY m

-- case: both zeros are one key
-- updating
SELECT x * v * 0 AS zero, count(*) FROM t GROUP BY zero

-- case: keys that are constants
-- updating
SELECT 'all' AS label, NULL AS nothing, count(*) FROM t GROUP BY label, nothing

-- case: a key that is also an argument
-- updating
SELECT v, sum(v), count(DISTINCT v), median(v), min(v) FROM t GROUP BY v

-- case: distinct rows
-- append-only
SELECT DISTINCT k, flag, 1, NULL FROM t

-- case: distinct constants
-- append-only
SELECT DISTINCT 1 FROM t

-- case: keys without aggregates
-- append-only
SELECT k, v % 2 FROM t GROUP BY 1, 2

-- case: a volatile value is retracted as it was inserted
-- updating
SELECT k, n FROM (SELECT k, count(*) AS n, random() AS r FROM t GROUP BY k) WHERE r < 2 AND random() < 2

-- case: the entropy of no rows is 0
-- updating
SELECT entropy(v), histogram(v), regr_count(v, x), count_if(flag), regr_sxx(v, x) FROM nothing

-- case: string_agg with a separator that is NULL or computed
-- updating
SELECT flag, string_agg(k, NULL), string_agg(k, NULL::TEXT), string_agg(k, '-' || '>' ORDER BY k) FROM changes GROUP BY flag
