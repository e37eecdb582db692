-- case: rollup tells a NULL key from a total
-- updating
SELECT k, flag, count(*), sum(v), grouping(k, flag) FROM t GROUP BY ROLLUP (k, flag)

-- case: cube under retraction, with aggregates of its own keys
-- updating
SELECT k, flag, count(DISTINCT k), max(k), count(1), count(coalesce(v, 1)), list(v ORDER BY v),
       sum(v) FILTER (WHERE x > 0 OR x IS NULL), grouping_id(flag)
FROM changes GROUP BY CUBE (k, flag)

-- case: each empty set has a row for no input
-- updating
SELECT k, count(*), sum(v), list(v) FROM nothing GROUP BY GROUPING SETS ((), (k), ())

-- case: with no aggregate
-- append-only
SELECT k, v FROM t GROUP BY ROLLUP (k, v)

-- case: sets multiply, nest and repeat
-- updating
SELECT k, v, flag, count(*) FROM t
GROUP BY ROLLUP ((k, v)), GROUPING SETS (CUBE (v), flag, GROUPING SETS ((k, flag)))

-- case: distinct sets
-- updating
SELECT k, count(*) FROM t GROUP BY DISTINCT ROLLUP (k), ROLLUP (k)
-- batch
SELECT k, count(*) FROM t GROUP BY ROLLUP (k)

-- case: keys that are expressions, aliases and places
-- updating
SELECT upper(k) AS name, v + 1, v, x > 0, count(*) FROM t
GROUP BY v + 1, ROLLUP (name, 3, x > 0) HAVING grouping(name) = 0 OR count(*) > 3

-- case: grouping of a plain key
-- updating
SELECT k, grouping(k), count(*) FROM t GROUP BY k

-- case: a window that all sets share closes, and can be ranked
-- append-only
SELECT k, window_start, count(DISTINCT v) AS n
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND))
GROUP BY window_start, window_end, ROLLUP (k)
QUALIFY rank() OVER (PARTITION BY window_start, window_end ORDER BY n DESC) <= 2
-- batch
SELECT k, window_start, count(DISTINCT v) AS n FROM hopped(t, 10, 5)
GROUP BY window_start, window_end, ROLLUP (k)
QUALIFY rank() OVER (PARTITION BY window_start, window_end ORDER BY n DESC) <= 2

-- case: a window that some sets lack
-- updating
SELECT k, window_end, count(*) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
GROUP BY ROLLUP ((window_start, window_end), k)
-- batch
SELECT k, window_end, count(*) FROM tumbled(t, 10) GROUP BY ROLLUP ((window_start, window_end), k)

-- case: a subquery sees the key that a set lacks as NULL
-- updating
SELECT k, (SELECT count(*) FROM other o WHERE o.k = t.k) FROM t GROUP BY ROLLUP (k)

-- case: a total for outer values that match nothing
-- updating
SELECT v, z.* FROM t,
LATERAL (SELECT flag, count(*) FROM other o WHERE o.v = t.v + 5 GROUP BY ROLLUP (flag)) z

-- case: every kind of partial result, before the copies
-- updating
SELECT upper(k), flag, v % 3, count(*), count(x), sum(price), avg(x), stddev_pop(v), max(k), bit_or(v), arg_min(v, (ts, v))
FROM t WHERE v > 1 GROUP BY upper(k), CUBE (flag, v % 3)

-- case: a constant list that is unnested into a key and into an argument
-- updating
SELECT n, sum(v), 0 FROM t, UNNEST([1, 2, 2]) AS numbers (n) GROUP BY n
UNION ALL SELECT n, sum(v * n), 1 FROM t, UNNEST([1, 3]) AS numbers (n) GROUP BY n
