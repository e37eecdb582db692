-- Each case is a script, then after `-- batch` the query that DuckDB answers for it. Without that
-- line, DuckDB runs the script itself. The tables, `tumbled` and `hopped` are in sql_cases.py.

-- case: star
SELECT * FROM t

-- case: no column is read
SELECT 1 AS one, 'a' AS letter, NULL AS nothing FROM t

-- case: filter on a column that is not selected
SELECT k FROM t WHERE v > 2 AND flag

-- case: qualified names, letter case and both quotes
SELECT s.K, "V", `price`, s.* FROM (SELECT k, v, price FROM T) S
-- batch
SELECT k, v, price, k, v, price FROM t

-- case: exclude and replace
SELECT t.* EXCLUDE (ts, K) REPLACE (v + 1 AS v) FROM t

-- case: or replace on a new name
CREATE OR REPLACE VIEW w AS SELECT k FROM t; SELECT * FROM w
-- batch
SELECT k FROM t

-- case: from first
FROM t SELECT k, v WHERE v = 1

-- case: lateral aliases
SELECT v + 1 AS w, w * 2 AS y, v AS k, k AS original FROM t WHERE y > 4

-- case: swapped names
SELECT v, k FROM (SELECT k AS v, v AS k FROM t) WHERE k > 1

-- case: one column twice
SELECT v, v, v AS w, v + 1 AS V, v + 1 AS z FROM t

-- case: struct members
SELECT place.city, t.place.zip, (place).zip + 1, place['city'] FROM t WHERE place.zip > 10

-- case: inner filter guards the outer filter
SELECT 12 / v FROM (SELECT v FROM t WHERE v <> 0) WHERE 12 / v > 2

-- case: inner filter guards a cast
SELECT n FROM (SELECT CAST(s AS INT) AS n FROM (SELECT coalesce(v::TEXT, k) AS s, v FROM t) WHERE v IS NOT NULL) WHERE n > 1
-- batch
SELECT v FROM t WHERE v > 1

-- case: a constant keeps its type in an outer query
SELECT small + one FROM (SELECT 127::TINYINT AS small, 1 AS one FROM t)

-- case: a volatile value is computed once
SELECT a = b, a - b FROM (SELECT r AS a, r AS b FROM (SELECT random() AS r FROM t))

-- case: two volatile values differ
SELECT a = b FROM (SELECT uuid() AS a, uuid() AS b FROM t)

-- case: a lambda's parameter hides no column
SELECT list_transform([1, 2], lambda v: v + w) FROM (SELECT v * 10 AS w FROM t)

-- case: ctes with column names and shadowing
WITH a (key, n) AS (SELECT k, v FROM t), t AS (SELECT key, n + 1 AS n FROM a)
SELECT * FROM (WITH a AS (SELECT n FROM t) SELECT * FROM a) s (m)

-- case: views
CREATE TEMPORARY VIEW positive (key) AS SELECT k, v FROM t WHERE v > 0;
CREATE VIEW doubled AS SELECT key, v * 2 AS v FROM positive;
SELECT * FROM doubled UNION ALL SELECT * FROM positive
-- batch
SELECT k, v * 2 FROM t WHERE v > 0 UNION ALL SELECT k, v FROM t WHERE v > 0

-- case: union of a table with itself
SELECT k FROM t UNION ALL SELECT k FROM t UNION ALL (SELECT k FROM t UNION ALL SELECT k FROM other)

-- case: union of queries in brackets
WITH a AS (FROM t) (SELECT k FROM a) UNION ALL (SELECT k FROM a WHERE flag)

-- case: union unifies types
SELECT v, NULL, day, k FROM t UNION ALL SELECT price, NULL, ts, v FROM other
UNION ALL SELECT big, tags, NULL, 'z' FROM plain

-- case: union with crossed columns
SELECT b FROM (SELECT v AS a, -v AS b, v AS c FROM t UNION ALL SELECT -v, v, -v FROM t) WHERE a > 0

-- case: text cast to a timestamp keeps its offset
SELECT CAST(stamp AS TIMESTAMP), TRY_CAST(k AS TIMESTAMP(3)), [stamp]::TIMESTAMP[],
       TIMESTAMP '2024-01-01 00:00:00-05', list_transform([stamp], lambda s: s::TIMESTAMP)
FROM t
-- batch
SELECT stamp::TIMESTAMPTZ::TIMESTAMP AS utc, NULL, [utc], TIMESTAMP '2024-01-01 05:00:00', [utc] FROM t

-- case: text compared with a timestamp keeps its offset
SELECT ts, coalesce(NULL::TIMESTAMP, '1970-01-01 01:00:00+01') FROM t
WHERE ts BETWEEN '1970-01-01 02:00:00+02' AND '1969-12-31 23:00:20-01'
-- batch
SELECT ts, TIMESTAMP '1970-01-01' FROM t WHERE ts BETWEEN '1970-01-01' AND '1970-01-01 00:00:20'

-- case: types that Arrow does not carry
SELECT v::HUGEINT, (doc::JSON)->'b', '5073f68a-d077-466d-bc7d-485c765e7d64'::UUID, ts::TIMESTAMP_NS,
       'a'::ENUM('a', 'b'), [v, 2]::INT[2], (v, k), [NULL], {'n': v::HUGEINT}
FROM t

-- case: computed columns
CREATE TABLE computed (
  later AS ts + INTERVAL 1 SECOND, ts TIMESTAMP, v INT, twice BIGINT GENERATED ALWAYS AS (v * 2) STORED,
  more AS twice + 1, same AS v, WATERMARK FOR later
) WITH (connector = 'filesystem', path = 'plain.parquet');
SELECT window_start, sum(more), max(same)
FROM TABLE(TUMBLE(TABLE computed, DESCRIPTOR(later), INTERVAL '200' SECOND, INTERVAL '100' SECOND))
GROUP BY window_start
-- batch
SELECT window_start, sum(v * 2 + 1), max(v) FROM tumbled(plain, 200, shift := 100) GROUP BY 1

-- case: a constant computed column keeps its type
CREATE TABLE constants (v INT, one AS 1, more AS 127::TINYINT + one) WITH (connector = 'filesystem', path = 'other.parquet');
SELECT more FROM constants
-- batch
SELECT 128 FROM other

-- case: tumble with every aggregate
SELECT k, window_start, window_end, count(*), count(v), sum(v), sum(big), sum(u), sum(price), sum(x),
       min(k), max(ts), min(price), max(flag), min(day), max(zoned), avg(v), avg(price), avg(x),
       count_if(flag), sum(v > 2), count(1), count(NULL), sum(1), sum(x::FLOAT)
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
GROUP BY k, window_start, window_end
-- batch
SELECT k, window_start, window_end, count(*), count(v), sum(v), sum(big), sum(u), sum(price), sum(x),
       min(k), max(ts), min(price), max(flag), min(day), max(zoned), avg(v), avg(price), avg(x),
       count_if(flag), sum(v > 2), count(1), count(NULL), sum(1), sum(x::FLOAT)
FROM tumbled(t, 10) GROUP BY k, window_start, window_end

-- case: tumble with an offset and named arguments
SELECT window_end, count(*)
FROM TUMBLE(DATA => TABLE t, TIMECOL => DESCRIPTOR(ts), `OFFSET` => INTERVAL '-3' SECOND, SIZE => INTERVAL '7' SECONDS)
GROUP BY window_end
-- batch
SELECT window_end, count(*) FROM tumbled(t, 7, shift := -3) GROUP BY 1

-- case: tumble without group by
SELECT v, w.window_start, window_end, window_time
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '1' SECOND)) AS w
-- batch
SELECT v, window_start, window_end, window_end - INTERVAL 1 MILLISECOND FROM tumbled(t, 10, shift := 1)

-- case: hop without group by
SELECT * EXCLUDE (window_time)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '10' SECOND)) WHERE v > 0
-- batch
SELECT * FROM hopped(t, 10, 4) WHERE v > 0

-- case: hop
SELECT k, window_start, window_time, count(*), avg(price)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
WHERE v <> 1 GROUP BY k, window_start, window_end, window_time
-- batch
SELECT k, window_start, window_end - INTERVAL 1 MILLISECOND, count(*), avg(price)
FROM hopped(t, 10, 2) WHERE v <> 1 GROUP BY k, window_start, window_end

-- case: hop with gaps
SELECT window_start, count(*), count(DISTINCT v)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '4' SECOND, INTERVAL '3' SECOND))
GROUP BY window_start
-- batch
SELECT window_start, count(*), count(DISTINCT v) FROM hopped(t, 4, 10, shift := 3) GROUP BY 1

-- case: no keys and no accumulators
SELECT window_start FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '3' SECOND, INTERVAL '5' SECOND))
GROUP BY window_start, window_end
-- batch
SELECT DISTINCT window_start FROM hopped(t, 5, 3)

-- case: hop bounds in where, a key and an argument
SELECT window_start, ts - window_start < INTERVAL 3 SECOND AS early, sum(epoch(window_end - ts)), count(DISTINCT k)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '10' SECOND, INTERVAL '1' SECOND))
WHERE ts < window_end - INTERVAL 1 SECOND AND v > 0
GROUP BY window_start, window_end, early
-- batch
SELECT window_start, ts - window_start < INTERVAL 3 SECOND, sum(epoch(window_end - ts)), count(DISTINCT k)
FROM hopped(t, 10, 4, shift := 1) WHERE ts < window_end - INTERVAL 1 SECOND AND v > 0 GROUP BY ALL

-- case: hop bounds as the argument itself
SELECT window_end, max(window_start), count(DISTINCT window_end)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND)) GROUP BY window_end
-- batch
SELECT window_end, max(window_start), count(DISTINCT window_end) FROM hopped(t, 10, 5) GROUP BY 1

-- case: tumble bounds in where and an argument
SELECT window_start, min(ts - window_start)::TEXT, max(window_end), count(DISTINCT window_start)
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
WHERE window_start >= '1969-12-31 23:59:40' GROUP BY window_start
-- batch
SELECT window_start, min(ts - window_start)::TEXT, max(window_end), count(DISTINCT window_start)
FROM tumbled(t, 10) WHERE window_start >= '1969-12-31 23:59:40' GROUP BY 1

-- case: hop through subqueries that compute from the bounds
SELECT opened, sum(12 / v), sum(age)
FROM (
  SELECT * FROM (
    SELECT window_start AS opened, epoch(ts - window_start) AS age, v, k
    FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND))
  ) WHERE k <> 'a'
) WHERE age + v <> age GROUP BY opened
-- batch
SELECT window_start, sum(12 / v), sum(epoch(ts - window_start))
FROM hopped(t, 10, 5) WHERE k <> 'a' AND v <> 0 GROUP BY 1

-- case: filter, having and expressions over aggregates
SELECT upper(k) || '!' AS shout, count(*) FILTER (WHERE v > 2), sum(12 / v) FILTER (WHERE v <> 0),
       max(v) - min(v) AS spread, spread * 2, sum(v) / count(*), avg(v) FILTER (WHERE false)
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND))
GROUP BY window_start, (UPPER( K )) HAVING sum(big) <> 0 AND spread > 1
-- batch
SELECT upper(k) || '!', count(*) FILTER (WHERE v > 2), sum(12 / nullif(v, 0)),
       max(v) - min(v) AS spread, spread * 2, sum(v) / count(*), NULL
FROM tumbled(t, 30) GROUP BY window_start, upper(k) HAVING sum(big) <> 0 AND spread > 1

-- case: having prefers an alias to an ungrouped column
SELECT k, sum(v) AS v FROM t GROUP BY k, tumble(INTERVAL '20 seconds') HAVING v > 8 AND max(v) > 5
-- batch
SELECT k, sum(v) FROM tumbled(t, 20) GROUP BY k, window_start HAVING sum(v) > 8 AND max(v) > 5

-- case: one distinct aggregate
SELECT k, window_start, count(DISTINCT v)
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY ALL
-- batch
SELECT k, window_start, count(DISTINCT v) FROM tumbled(t, 10) GROUP BY ALL

-- case: many distinct aggregates beside plain ones
SELECT k, window_start, window_end, count(DISTINCT v), sum(DISTINCT v), avg(DISTINCT price), count(DISTINCT k),
       count(DISTINCT v) FILTER (WHERE flag), count(DISTINCT (v, flag)), min(DISTINCT x), count(*), sum(v), avg(x), min(k)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '6' SECOND, INTERVAL '10' SECOND, INTERVAL '1' SECOND))
GROUP BY k, window_start, window_end
-- batch
SELECT k, window_start, window_end, count(DISTINCT v), sum(DISTINCT v), avg(DISTINCT price), count(DISTINCT k),
       count(DISTINCT v) FILTER (WHERE flag), count(DISTINCT (v, flag)), min(DISTINCT x), count(*), sum(v), avg(x), min(k)
FROM hopped(t, 10, 6, shift := 1) GROUP BY ALL

-- case: nested keys and extremes
SELECT tags, place, min(tags), max(place), count(*) FROM t GROUP BY tumble(INTERVAL '50 seconds'), tags, place
-- batch
SELECT tags, place, min(tags), max(place), count(*) FROM tumbled(t, 50) GROUP BY window_start, tags, place

-- case: arroyo by alias
SELECT tumble(interval '10 seconds') AS window, window.start, window.end, k, count(*) FROM t GROUP BY window, k
-- batch
SELECT (window_start, window_end), window_start, window_end, k, count(*) FROM tumbled(t, 10) GROUP BY ALL

-- case: arroyo by ordinal, through a view and a subquery
CREATE VIEW counts AS SELECT k, hop(interval '5 seconds', interval '10 seconds') AS w, count(*) AS n FROM t GROUP BY 1, 2;
SELECT s.w.start, w.end, n FROM (SELECT * FROM counts WHERE n > 1) s WHERE w.start > '1970-01-01'
-- batch
SELECT window_start, window_end, count(*) FROM hopped(t, 10, 5) WHERE window_start > '1970-01-01'
GROUP BY k, window_start, window_end HAVING count(*) > 1

-- case: arroyo by the call itself, over a subquery that leaves out the time
SELECT TUMBLE(INTERVAL '10' SECOND).start, sum(w) FROM (SELECT v + 1 AS w FROM t) GROUP BY tumble(interval '10000 ms')
-- batch
SELECT window_start, sum(v + 1) FROM tumbled(t, 10) GROUP BY 1

-- case: arroyo assigned in a subquery and grouped outside
SELECT window.end, k, max(v)
FROM (SELECT hop(interval '5 seconds', interval '15 seconds') window, k, v FROM t) WHERE v < 5 GROUP BY window, k
-- batch
SELECT window_end, k, max(v) FROM hopped(t, 15, 5) WHERE v < 5 GROUP BY ALL

-- case: a window over a union
SELECT window_start, sum(n)
FROM TABLE(TUMBLE(TABLE (SELECT ts AS time, v AS n FROM t UNION ALL SELECT ts, big FROM other
                         UNION ALL SELECT ts + INTERVAL 0 SECOND, 1 FROM plain), DESCRIPTOR(time), INTERVAL '10' SECOND))
GROUP BY window_start
-- batch
SELECT window_start, sum(n) FROM (
  SELECT window_start, v AS n FROM tumbled(t, 10) UNION ALL SELECT window_start, big FROM tumbled(other, 10)
  UNION ALL SELECT window_start, 1 FROM tumbled(plain, 10)
) GROUP BY 1

-- case: arroyo over a union that leaves out the time
SELECT k, count(*) FROM (SELECT k FROM t UNION ALL SELECT k FROM other) GROUP BY k, tumble(INTERVAL '10 seconds')
-- batch
SELECT k, count(*) FROM (FROM tumbled(t, 10) UNION ALL FROM tumbled(other, 10)) GROUP BY k, window_start

-- case: union of aggregates and rows
SELECT k, count(*) FROM t GROUP BY k, tumble(INTERVAL '10 seconds')
UNION ALL SELECT k AS key, count(1) + 1 FROM t GROUP BY tumble(INTERVAL '10' SECOND), key
UNION ALL SELECT k, v FROM t
-- batch
SELECT k, count(*) FROM tumbled(t, 10) GROUP BY k, window_start
UNION ALL SELECT k, count(*) + 1 FROM tumbled(t, 10) GROUP BY k, window_start UNION ALL SELECT k, v FROM t

-- case: a window on a date
SELECT window_start, count(*) FROM TABLE(TUMBLE(TABLE plain, DESCRIPTOR(day), INTERVAL '2' DAY)) GROUP BY 1
-- batch
SELECT window_start, count(*) FROM tumbled(plain, 172800, "on" := 'day') GROUP BY 1

-- case: a window on a zoned time
SELECT window_start, window_time, count(DISTINCT k)
FROM TABLE(HOP(TABLE plain, DESCRIPTOR(zoned), INTERVAL '5' SECOND, INTERVAL '10' SECOND)) GROUP BY ALL
-- batch
SELECT window_start::TIMESTAMPTZ, window_end::TIMESTAMPTZ - INTERVAL 1 MILLISECOND, count(DISTINCT k)
FROM hopped(plain, 10, 5, "on" := 'zoned') GROUP BY ALL

-- case: arroyo on the only timestamp that a subquery keeps
SELECT count(*) FROM (SELECT ts, day FROM plain) GROUP BY tumble(INTERVAL '0.5' SECOND * 20)
-- batch
SELECT count(*) FROM tumbled(plain, 10) GROUP BY window_start

-- case: names that the compiler uses itself
SELECT pane_start, key, count, count(*), sum(Window_Last), count(DISTINCT count_argument)
FROM (SELECT lower(k) AS pane_start, v + 1 AS key, v % 2 AS count, v * 2 AS Window_Last, -v AS count_argument FROM t)
GROUP BY 1, 2, 3, -key, tumble(INTERVAL '50 seconds')
-- batch
SELECT lower(k), v + 1, v % 2, count(*), sum(v * 2), count(DISTINCT -v) FROM tumbled(t, 50) GROUP BY 1, 2, 3, window_start
