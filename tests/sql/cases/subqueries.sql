
-- case: in
-- append-only
SELECT k, v FROM t WHERE v IN (SELECT v + 4 FROM other)

-- case: not in
-- updating
SELECT k, v FROM t WHERE v NOT IN (SELECT v + 4 FROM other WHERE v IS NOT NULL)

-- case: not in, once a NULL arrives
-- updating
SELECT k, v FROM t WHERE v NOT IN (SELECT v + 4 FROM other WHERE v IS NOT NULL OR ts > '1970-01-01')
-- no rows

-- case: not in, once the NULL is retracted
-- updating
SELECT k, v FROM t WHERE v NOT IN (SELECT CASE WHEN abs(x) < 1e9 THEN 1 END FROM outliers WHERE x IS NOT NULL)

-- case: in and not in of no rows, even for NULL
-- updating
SELECT v, v IN (SELECT v FROM nothing), v NOT IN (SELECT v FROM nothing) FROM t

-- case: in as a value
-- updating
SELECT v, v IN (SELECT v + 4 FROM other), v IN (SELECT v FROM other WHERE v > 3) FROM t

-- case: a constant in a subquery
-- updating
SELECT v, 3 IN (SELECT v FROM other), NULL::INT IN (SELECT v FROM other), 'z' IN (SELECT 'a' FROM other) FROM t

-- case: a pair in a subquery
-- append-only
SELECT k, v FROM t WHERE (k, v) IN (SELECT k, v FROM other)
-- batch
SELECT k, v FROM t SEMI JOIN other USING (k, v)

-- case: a pair not in a subquery
-- updating
SELECT k, v FROM t WHERE (k, v) NOT IN (SELECT k, v FROM other WHERE k IS NOT NULL AND v > 2)
-- batch
SELECT k, v FROM t WHERE NOT EXISTS (SELECT 1 FROM other o WHERE o.k IS NOT NULL AND o.v > 2 AND (o.k = t.k AND o.v = t.v) IS NOT FALSE)

-- case: any
-- append-only
SELECT v FROM t WHERE v > ANY (SELECT v + 6 FROM other)

-- case: all
-- updating
SELECT v FROM t WHERE v >= ALL (SELECT v - 2 FROM other WHERE v IS NOT NULL)

-- case: any and all with NULL
-- updating
SELECT v, v < ANY (SELECT v - 5 FROM other), v <> ALL (SELECT v - 5 FROM other), v = ALL (SELECT big FROM other WHERE big = 7) FROM t

-- case: any and all of no rows
-- updating
SELECT v, v < ANY (SELECT v FROM nothing), v < ALL (SELECT v FROM nothing) FROM t

-- case: correlated in and all
-- updating
SELECT k, v, v IN (SELECT v + 4 FROM other o WHERE o.k = t.k), v > ALL (SELECT v FROM other o WHERE o.k = t.k AND o.flag AND x > 1) FROM t

-- case: exists
-- append-only
SELECT k, v FROM t WHERE EXISTS (SELECT * FROM other o WHERE o.k = t.k AND o.v = t.v)

-- case: not exists with an inequality
-- updating
SELECT k, v FROM t WHERE NOT EXISTS (SELECT 1 FROM other o WHERE o.k = t.k AND o.v > t.v + 3)

-- case: exists of changes
-- updating
SELECT k, v FROM changes c WHERE EXISTS (SELECT 1 FROM keyed WHERE id = c.v)

-- case: exists that is not correlated
-- updating
SELECT v, EXISTS (SELECT 1 FROM nothing), EXISTS (SELECT 1 FROM other WHERE v = 7) FROM t

-- case: exists as a value, over an input that the rules rewrite
-- updating
SELECT l.k, EXISTS (SELECT 1 FROM other r WHERE l.n = r.v) FROM (SELECT k, count(DISTINCT v) - 5 AS n FROM t GROUP BY k) l

-- case: exists or a condition
-- updating
SELECT k, v FROM t WHERE flag OR EXISTS (SELECT 1 FROM other o WHERE o.k = t.k AND o.v = t.v)

-- case: exists of an aggregate is always true
-- updating
SELECT k FROM t WHERE EXISTS (SELECT max(v) FROM nothing n WHERE n.k = t.k)

-- case: scalar
-- updating
SELECT k, v, (SELECT max(v) FROM plain) FROM t WHERE x > (SELECT avg(v) FROM other)

-- case: scalar of no rows
-- updating
SELECT v, (SELECT v FROM nothing), (SELECT count(*) FROM nothing) FROM t

-- case: a correlated count of nothing is 0
-- updating
SELECT k, v, (SELECT count(*) FROM other o WHERE o.k = t.k AND o.v < t.v), (SELECT coalesce(sum(v), -1) FROM other o WHERE o.k = t.k) FROM t

-- case: a correlated row by its key
-- updating
SELECT v, (SELECT k FROM keyed WHERE id = t.v) FROM t

-- case: a correlated first row
-- updating
SELECT k, (SELECT ts FROM other o WHERE o.k = t.k ORDER BY ts DESC LIMIT 1) FROM t

-- case: an outer column among the results
-- updating
SELECT v, (SELECT max(o.v) + t.v FROM other o) FROM t

-- case: in having
-- updating
SELECT k, count(*) FROM t GROUP BY k HAVING count(*) > (SELECT count(*) FROM other o WHERE o.k = t.k)

-- case: in an aggregate's argument
-- updating
SELECT k, sum((SELECT count(*) FROM other o WHERE o.v = t.v)) FROM t GROUP BY k

-- case: correlated two levels down
-- append-only
SELECT k, v FROM t WHERE EXISTS (SELECT 1 FROM other o WHERE o.k = t.k AND EXISTS (SELECT 1 FROM plain p WHERE p.v = t.v AND p.ts = o.ts))

-- case: lateral
-- updating
SELECT t.k, o.* FROM t, LATERAL (SELECT v FROM other WHERE other.k = t.k ORDER BY v DESC LIMIT 2) o

-- case: lateral, left
-- updating
SELECT t.v, o.k FROM t LEFT JOIN LATERAL (SELECT DISTINCT k FROM other WHERE other.v = t.v + 6) o ON true

-- case: lateral aggregate
-- updating
SELECT t.k, o.* FROM t, LATERAL (SELECT count(*) AS n, sum(v) AS total FROM changes c WHERE c.k = t.k) o

-- case: an outer column in a join's condition
-- append-only
SELECT k, v FROM t WHERE EXISTS (SELECT 1 FROM other o JOIN plain p ON o.v = p.v AND p.k = t.k WHERE o.v > 6)

-- case: an outer column in a left join's condition
-- updating
SELECT k, (SELECT count(*) - count(p.v) FROM other o LEFT JOIN plain p ON o.v = p.v AND p.k = t.k) FROM t

-- case: an outer array, unnested
-- append-only
SELECT tags FROM t WHERE EXISTS (SELECT 1 FROM UNNEST(t.tags) u (tag) WHERE tag = 'y')

-- case: an aggregate of an outer array
-- updating
SELECT tags, (SELECT count(tag) FROM UNNEST(tags) u (tag)) FROM t

-- case: values of one column are a plain list
-- append-only
SELECT v, v IN (VALUES (1), (NULL)) FROM t WHERE v NOT IN (VALUES (2), (x))

-- case: values as a subquery
-- updating
SELECT k, v, v > ALL (VALUES (1), (2)), EXISTS (VALUES (1)) FROM t WHERE (k, v) NOT IN (VALUES ('a', 1), ('b', 2))

-- case: a volatile value is compared with a subquery
-- updating
SELECT v, v + random() / 2 >= ALL (SELECT v FROM other WHERE v < 4) FROM changes

-- case: not exists within an interval
-- append-only
SELECT k, v FROM t a WHERE NOT EXISTS (
  SELECT 1 FROM other WHERE k = a.k AND v > 0 AND a.v > 0 AND ts BETWEEN a.ts AND a.ts + INTERVAL '9' SECOND)

-- case: in within an interval, before a window
-- append-only
SELECT count(*) FROM t a
WHERE k IN (SELECT k FROM other WHERE ts BETWEEN a.ts - INTERVAL '3' SECOND AND a.ts + INTERVAL '3' SECOND)
GROUP BY tumble(INTERVAL '10' SECOND)
-- batch
SELECT count(*) FROM tumbled(t, 10) a
WHERE k IN (SELECT k FROM other WHERE ts BETWEEN a.ts - INTERVAL '3' SECOND AND a.ts + INTERVAL '3' SECOND)
GROUP BY window_start

-- case: an aggregate exists even if its interval is empty
-- updating
SELECT k FROM t a WHERE EXISTS (SELECT count(*) FROM other WHERE ts = a.ts)

-- case: not exists in the same window
-- append-only
SELECT k, v FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND)) a WHERE NOT EXISTS (
  SELECT * FROM (SELECT * FROM TABLE(TUMBLE(TABLE other, DESCRIPTOR(ts), INTERVAL '5' SECOND))) b
  WHERE a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end)
-- batch
SELECT k, v FROM tumbled(t, 5) a WHERE NOT EXISTS (
  SELECT * FROM (SELECT * FROM tumbled(other, 5)) b
  WHERE a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end)

-- case: not in the same window, with NULL on either side
-- append-only
SELECT k, v FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND)) a WHERE v NOT IN (
  SELECT v FROM TABLE(TUMBLE(TABLE other, DESCRIPTOR(ts), INTERVAL '5' SECOND)) b
  WHERE a.window_start = b.window_start AND a.window_end = b.window_end)
-- batch
SELECT k, v FROM tumbled(t, 5) a WHERE v NOT IN (
  SELECT v FROM tumbled(other, 5) b
  WHERE a.window_start = b.window_start AND a.window_end = b.window_end)
