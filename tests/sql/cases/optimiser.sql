-- case: a key in every branch of an OR
-- append-only
SELECT a.k, a.v, b.x FROM t a, other b
WHERE (a.k = b.k AND a.v < 2 AND b.flag) OR (b.k = a.k AND a.v > 5 AND b.x > 0)

-- case: a branch of an OR that is only the key
-- append-only
SELECT a.k, a.v, b.v FROM t a JOIN other b ON (a.v = b.big AND a.flag) OR a.v = b.big

-- case: an OR in a full join filters neither side
-- updating
SELECT a.v, b.v FROM t a FULL JOIN changes b
ON (a.k = b.k AND a.v = 1 AND b.v = 2) OR (a.k = b.k AND a.v = 3 AND b.v = 4)

-- case: an OR in a left interval join
-- append-only
SELECT a.ts, a.v, b.v FROM t a LEFT JOIN other b
ON b.ts BETWEEN a.ts AND a.ts + INTERVAL '9' SECOND
AND (a.k = b.k AND a.v < 3 AND b.flag OR a.k = b.k AND a.v > 4 AND b.v > 2)

-- case: a comma join whose first tables have no condition
-- updating
SELECT a.v, b.k, c.x FROM t a, changes b, other c
WHERE a.v + 1 = c.v AND b.k = c.k AND b.v = c.v AND a.flag

-- case: two columns of one table equal one of another
-- append-only
SELECT a.v, b.k FROM t a, plain b, other c
WHERE a.v = c.v AND a.big = c.v AND b.v = c.v AND b.k IS NOT DISTINCT FROM c.k

-- case: a view's join is reordered with a second reading of its table
-- append-only
SELECT a.k, p.x FROM t a, (SELECT t.v, t.k, o.x, o.v AS w FROM t, other o) p
WHERE a.v = p.v AND a.k = p.k AND a.v = p.w AND a.flag

-- case: a condition that can fail is not tested on rows that a join takes out
-- append-only
SELECT * FROM (
  SELECT a.stamp, a.v FROM t a JOIN (VALUES ('2024-03-01')) d (stamp) ON a.stamp = d.stamp
) WHERE CAST(replace(stamp, '-', '') AS INT) > v

-- case: nor is it when the joins are reordered
-- append-only
SELECT p.v, c.v FROM (
  SELECT a.stamp, a.v, b.k FROM t a, plain b, (VALUES ('2024-03-01')) d (stamp)
  WHERE a.stamp = d.stamp AND length(b.stamp) = length(d.stamp) AND b.v = 1
) p JOIN other c ON c.v = p.v AND c.k = p.k AND CAST(replace(p.stamp, '-', '') AS INT) > c.v

-- case: a subquery's expression is not computed for values that no outer row has
-- updating
SELECT d.stamp, (SELECT max(CAST(replace(stamp, '-', '') AS INT)) FROM t WHERE stamp = d.stamp)
FROM (VALUES ('2024-03-01'), ('none')) d (stamp)
-- batch
VALUES ('2024-03-01', 20240301), ('none', NULL)

-- case: filters on the padded side of a view's outer join
-- updating
WITH pairs AS (SELECT a.k, a.v, b.v AS w FROM t a LEFT JOIN changes b ON a.k = b.k AND a.v = b.v)
SELECT * FROM (SELECT * FROM pairs WHERE w > 2) WHERE k <> 'a'

-- case: a test for NULL stays after an outer join
-- updating
SELECT * FROM (SELECT a.v, b.k FROM t a LEFT JOIN other b ON a.v = b.v AND a.k = b.k)
WHERE k IS NULL OR k = 'a'

-- case: a filter passes a union and the keys of its aggregates and rankings
-- updating
SELECT * FROM (
  SELECT k, count(*) AS n FROM changes GROUP BY k
  UNION ALL SELECT k, v FROM t QUALIFY rank() OVER (PARTITION BY k ORDER BY v) <= 2
  UNION ALL SELECT 'a', v FROM other
) WHERE upper(k) IN ('A', 'B') AND n > 0

-- case: a filter does not pass a LIMIT, or an aggregate with no key
-- updating
SELECT * FROM (
  (SELECT v FROM t ORDER BY v LIMIT 9) UNION ALL SELECT count(*) FROM other
) WHERE v > -3

-- case: a filter on a key applies to the other side of an anti join
-- updating
SELECT v FROM t a WHERE v < 3 AND NOT EXISTS (FROM changes b WHERE b.v = a.v AND b.k = a.k)

-- case: IN is tested before a join
-- updating
SELECT a.v, b.x FROM t a JOIN other b ON a.k = b.k AND a.v = b.v
WHERE b.v IN (SELECT v FROM changes GROUP BY v HAVING count(*) > 1)

-- case: aggregates go before a join with a small table
-- updating
SELECT d.name, count(*), count(f.x), sum(f.price), avg(f.big), min(f.k)
FROM (VALUES (1, 'one'), (1, 'uno'), (2, 'one'), (99, 'none')) d (v, name)
LEFT JOIN t f ON f.v = d.v GROUP BY d.name

-- case: aggregates with no key go before a join that has no rows
-- updating
SELECT count(*), sum(f.v) FROM t f JOIN (VALUES (99)) d (v) ON f.v = d.v

-- case: one join for a query and its subquery
-- updating
SELECT a.k, sum(b.v) FROM t a, changes b WHERE a.v = b.v GROUP BY a.k
HAVING sum(b.v) > (SELECT sum(b.v) / 8 FROM t a, changes b WHERE a.v = b.v)

-- case: a join, an aggregate and a ranking on one key run in one chain
-- updating
SELECT b.k, a.v, count(*) FROM t a JOIN changes b ON a.k = b.k GROUP BY b.k, a.v
UNION ALL
SELECT b.k, 0, max(a.v) FROM other a RIGHT JOIN changes b ON a.k = b.k GROUP BY b.k
QUALIFY rank() OVER (PARTITION BY b.k ORDER BY max(a.v)) = 1
UNION ALL
SELECT b.k, 1, count(*) FROM plain a LEFT JOIN keyed b ON a.k = b.k AND b.v = 1 GROUP BY b.k

-- case: a self-join stores its changes once
-- updating
SELECT a.k, b.k AS again, a.v, b.x + 1 FROM changes a JOIN changes b
ON a.k IS NOT DISTINCT FROM b.k AND a.v + 1 = b.v + 1 AND a.price <= b.price

-- case: a self-join with computed columns and the same filter on both sides
-- append-only
WITH l AS (SELECT k, v * 2 AS w FROM t WHERE flag), r AS (SELECT k, x, v - 1 AS w FROM t WHERE flag)
SELECT l.w, r.w, r.x FROM l JOIN r USING (k)

-- case: an interval self-join keeps rows for its longer side
-- append-only
SELECT a.ts, b.ts, b.v FROM t a JOIN t b
ON a.k = b.k AND b.ts BETWEEN a.ts - INTERVAL '25' SECOND AND a.ts + INTERVAL '1' SECOND

-- case: aggregates that differ only in their quantile are not merged
-- updating
SELECT k, quantile_disc(v, 0.1) FROM t GROUP BY k
UNION ALL SELECT k, quantile_disc(v, 0.9) FROM t GROUP BY k

-- case: a subquery's joins guard its value that can fail, when that is a key outside
-- append-only
SELECT p.n, c.v FROM (
  SELECT CAST(replace(a.stamp, '-', '') AS INT) % 7 AS n
  FROM t a, plain b, (VALUES ('2024-03-01')) d (stamp)
  WHERE a.stamp = d.stamp AND b.stamp = d.stamp AND b.v = 1
) p JOIN other c ON c.v = p.n

-- case: a filter is not copied to a key that is too narrow for its constant
-- append-only
SELECT a.v, b.k FROM (
  SELECT CAST(big AS TINYINT) AS v FROM t WHERE big < '3000000000' AND big > '-3000000000'
) a JOIN (SELECT CAST(v AS TINYINT) AS v, k FROM other) b ON a.v = b.v

-- case: a time zone is not looked up for rows that a join takes out
-- append-only
SELECT * FROM (SELECT a.k, a.ts FROM t a JOIN (VALUES ('B')) d (k) ON a.k = d.k)
WHERE timezone(replace(k, 'B', 'UTC'), ts) IS NOT NULL
