-- case: star
-- append-only
SELECT * FROM t

-- case: no column is read
-- append-only
SELECT 1 AS one, 'a' AS letter, NULL AS nothing FROM t

-- case: filter on a column that is not selected
-- append-only
SELECT k FROM t WHERE v > 2 AND flag

-- case: qualified names, letter case and both quotes
-- append-only
SELECT s.K, "V", `price`, s.* FROM (SELECT k, v, price FROM T) S
-- batch
SELECT k, v, price, k, v, price FROM t

-- case: exclude and replace
-- append-only
SELECT t.* EXCLUDE (ts, K) REPLACE (v + 1 AS v) FROM t

-- case: or replace on a new name
-- append-only
CREATE OR REPLACE VIEW w AS SELECT k FROM t; SELECT * FROM w
-- batch
SELECT k FROM t

-- case: from first
-- append-only
FROM t SELECT k, v WHERE v = 1

-- case: lateral aliases
-- append-only
SELECT v + 1 AS w, w * 2 AS y, v AS k, k AS original FROM t WHERE y > 4

-- case: swapped names
-- append-only
SELECT v, k FROM (SELECT k AS v, v AS k FROM t) WHERE k > 1

-- case: one column twice
-- append-only
SELECT v, v, v AS w, v + 1 AS V, v + 1 AS z FROM t

-- case: struct members
-- append-only
SELECT place.city, t.place.zip, (place).zip + 1, place['city'] FROM t WHERE place.zip > 10

-- case: inner filter guards the outer filter
-- append-only
SELECT 12 / v FROM (SELECT v FROM t WHERE v <> 0) WHERE 12 / v > 2

-- case: inner filter guards a cast
-- append-only
SELECT n FROM (SELECT CAST(s AS INT) AS n FROM (SELECT coalesce(v::TEXT, k) AS s, v FROM t) WHERE v IS NOT NULL) WHERE n > 1
-- batch
SELECT v FROM t WHERE v > 1

-- case: a constant keeps its type in an outer query
-- append-only
SELECT small + one FROM (SELECT 127::TINYINT AS small, 1 AS one FROM t)

-- case: a volatile value is computed once
-- append-only
SELECT a = b, a - b FROM (SELECT r AS a, r AS b FROM (SELECT random() AS r FROM t))

-- case: two volatile values differ
-- append-only
SELECT a = b FROM (SELECT uuid() AS a, uuid() AS b FROM t)

-- case: a lambda's parameter hides no column
-- append-only
SELECT list_transform([1, 2], lambda v: v + w) FROM (SELECT v * 10 AS w FROM t)

-- case: ctes with column names and shadowing
-- append-only
WITH a (key, n) AS (SELECT k, v FROM t), t AS (SELECT key, n + 1 AS n FROM a)
SELECT * FROM (WITH a AS (SELECT n FROM t) SELECT * FROM a) s (m)

-- case: views
-- append-only
CREATE TEMPORARY VIEW positive (key) AS SELECT k, v FROM t WHERE v > 0;
CREATE VIEW doubled AS SELECT key, v * 2 AS v FROM positive;
SELECT * FROM doubled UNION ALL SELECT * FROM positive
-- batch
SELECT k, v * 2 FROM t WHERE v > 0 UNION ALL SELECT k, v FROM t WHERE v > 0

-- case: union of a table with itself
-- append-only
SELECT k FROM t UNION ALL SELECT k FROM t UNION ALL (SELECT k FROM t UNION ALL SELECT k FROM other)

-- case: union of queries in brackets
-- append-only
WITH a AS (FROM t) (SELECT k FROM a) UNION ALL (SELECT k FROM a WHERE flag)

-- case: union unifies types
-- append-only
SELECT v, NULL, day, k FROM t UNION ALL SELECT price, NULL, ts, v FROM other
UNION ALL SELECT big, tags, NULL, 'z' FROM plain

-- case: union with crossed columns
-- append-only
SELECT b FROM (SELECT v AS a, -v AS b, v AS c FROM t UNION ALL SELECT -v, v, -v FROM t) WHERE a > 0

-- case: text cast to a timestamp keeps its offset
-- append-only
SELECT CAST(stamp AS TIMESTAMP), TRY_CAST(k AS TIMESTAMP(3)), [stamp]::TIMESTAMP[],
       TIMESTAMP '2024-01-01 00:00:00-05', list_transform([stamp], lambda s: s::TIMESTAMP)
FROM t
-- batch
SELECT stamp::TIMESTAMPTZ::TIMESTAMP AS utc, NULL, [utc], TIMESTAMP '2024-01-01 05:00:00', [utc] FROM t

-- case: text compared with a timestamp keeps its offset
-- append-only
SELECT ts, coalesce(NULL::TIMESTAMP, '1970-01-01 01:00:00+01') FROM t
WHERE ts BETWEEN '1970-01-01 02:00:00+02' AND '1969-12-31 23:00:20-01'
-- batch
SELECT ts, TIMESTAMP '1970-01-01' FROM t WHERE ts BETWEEN '1970-01-01' AND '1970-01-01 00:00:20'

-- case: types that Arrow does not carry
-- append-only
SELECT v::HUGEINT, (doc::JSON)->'b', '5073f68a-d077-466d-bc7d-485c765e7d64'::UUID, ts::TIMESTAMP_NS,
       'a'::ENUM('a', 'b'), [v, 2]::INT[2], (v, k), [NULL], {'n': v::HUGEINT}
FROM t

-- case: computed columns
-- append-only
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
-- append-only
CREATE TABLE constants (v INT, one AS 1, more AS 127::TINYINT + one) WITH (connector = 'filesystem', path = 'other.parquet');
SELECT more FROM constants
-- batch
SELECT 128 FROM other

-- case: the members of a struct
-- append-only
SELECT place.*, t.place.*, k FROM t
-- batch
SELECT place.*, place.*, k FROM t
