-- Scripts in the peers' spellings, each with a query after `-- batch` that gives DuckDB's answer.

-- case: a table without a connector keeps its event time
CREATE TABLE kept (at TIMESTAMP, n BIGINT, label TEXT);
INSERT INTO kept (at, n) SELECT ts, v FROM t WHERE v > 0;
SELECT window_start, sum(n), count(label)
FROM TABLE(TUMBLE(TABLE kept, DESCRIPTOR(at), INTERVAL '10' SECOND)) GROUP BY window_start
-- batch
SELECT window_start, sum(v), 0 FROM tumbled(t, 10) WHERE v > 0 GROUP BY 1

-- case: a table without a connector keeps its window
CREATE TABLE windowed (w STRUCT<start TIMESTAMP, end TIMESTAMP>, n INT);
INSERT INTO windowed SELECT tumble(INTERVAL '10 seconds') AS window, v FROM t;
SELECT w.end, sum(n) FROM windowed GROUP BY w
-- batch
SELECT window_end, sum(v) FROM tumbled(t, 10) GROUP BY 1

-- case: a reader sees every INSERT, even a later one
CREATE TABLE merged (n DOUBLE);
INSERT INTO merged SELECT v FROM t;
CREATE VIEW doubled COMMENT 'of both' AS SELECT n * 2 AS n FROM merged;
INSERT INTO merged SELECT x FROM other;
SELECT sum(n) FROM doubled GROUP BY tumble(INTERVAL '20 seconds')
-- batch
SELECT sum(n * 2) FROM (
  SELECT window_start, v AS n FROM tumbled(t, 20) UNION ALL SELECT window_start, x FROM tumbled(other, 20)
) GROUP BY window_start

-- case: CREATE TABLE AS without a connector
CREATE TABLE named AS SELECT k, v + 1 AS more FROM t;
SELECT more, k FROM named
-- batch
SELECT v + 1, k FROM t

-- case: structs with other names are matched by position
CREATE TABLE nested (pair ROW<id BIGINT, places ARRAY<ROW<town STRING, code STRING>>>);
INSERT INTO nested SELECT ROW(v, ARRAY[place]) FROM t;
SELECT pair.id, pair.places[1].code, pair.places[1] IS NULL FROM nested
-- batch
SELECT v, place.zip::TEXT, place IS NULL FROM t

-- case: event_time_field chooses among several times
CREATE TABLE timed (ts TIMESTAMP, zoned TIMESTAMPTZ, late TIMESTAMPTZ GENERATED ALWAYS AS (zoned - INTERVAL '2 minutes') STORED)
WITH (connector = "filesystem", path = 'plain.parquet', event_time_field = 'zoned', watermark_field = 'late');
SELECT count(*) FROM timed GROUP BY tumble(INTERVAL '10 seconds')
-- batch
SELECT count(*) FROM tumbled(plain, 10, "on" := 'zoned') GROUP BY window_start

-- case: keywords as the names of columns
CREATE TABLE words (window INT, end INT, timestamp TIMESTAMP, time INT, date DATE, start INT, offset INT, value INT, map INT, row INT);
INSERT INTO words SELECT v window, v AS end, ts timestamp, v time, day date, v start, v offset, v value, v, v FROM t;
SELECT offset, end, max(CASE WHEN end > 1 THEN end ELSE start END), min(timestamp - INTERVAL '1' SECOND),
       max(date), sum(window + time * words.offset - value)
FROM words WHERE map < 5 AND row < 6 AND offset IS NOT NULL
GROUP BY offset, end, tumble(INTERVAL '1 hour') HAVING offset < end + 1
-- batch
SELECT v, v, v, min(ts) - INTERVAL 1 SECOND, max(day), sum(v * v) FROM tumbled(t, 3600) WHERE v < 5 GROUP BY v, window_start

-- case: a translated call as a key and over an aggregate
SELECT /*+ STATE_TTL('t' = '1d') */ DATE_FORMAT(ts, 'HH:mm') AS `minute`, FLOOR(max(ts) TO SECOND), max(initcap(k))
FROM t GROUP BY date_format(ts, 'HH:mm'), tumble(INTERVAL '1 day')
-- batch
SELECT strftime(ts, '%H:%M'), date_trunc('second', max(ts)), max(if(k = 'it''s', 'It''S', upper(k))) FROM t GROUP BY 1

-- case: a long argument that a translation repeats
SELECT substr_index(substr_index(substr_index(substr_index(substr_index(substr_index(substr_index(
  stamp, '+', 1), 'Z', 1), 'T', 1), ' ', 1), '-', 2), '-', -1), '0', -1) FROM t
-- batch
SELECT stamp[7] FROM t
