-- case: tumble with every aggregate
-- append-only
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
-- append-only
SELECT window_end, count(*)
FROM TUMBLE(DATA => TABLE t, TIMECOL => DESCRIPTOR(ts), `OFFSET` => INTERVAL '-3' SECOND, SIZE => INTERVAL '7' SECONDS)
GROUP BY window_end
-- batch
SELECT window_end, count(*) FROM tumbled(t, 7, shift := -3) GROUP BY 1

-- case: tumble without group by
-- append-only
SELECT v, w.window_start, window_end, window_time
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '1' SECOND)) AS w
-- batch
SELECT v, window_start, window_end, window_end - INTERVAL 1 MILLISECOND FROM tumbled(t, 10, shift := 1)

-- case: hop without group by
-- append-only
SELECT * EXCLUDE (window_time)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '10' SECOND)) WHERE v > 0
-- batch
SELECT * FROM hopped(t, 10, 4) WHERE v > 0

-- case: hop
-- append-only
SELECT k, window_start, window_time, count(*), avg(price)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
WHERE v <> 1 GROUP BY k, window_start, window_end, window_time
-- batch
SELECT k, window_start, window_end - INTERVAL 1 MILLISECOND, count(*), avg(price)
FROM hopped(t, 10, 2) WHERE v <> 1 GROUP BY k, window_start, window_end

-- case: hop with gaps
-- append-only
SELECT window_start, count(*), count(DISTINCT v)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '4' SECOND, INTERVAL '3' SECOND))
GROUP BY window_start
-- batch
SELECT window_start, count(*), count(DISTINCT v) FROM hopped(t, 4, 10, shift := 3) GROUP BY 1

-- case: no keys and no accumulators
-- append-only
SELECT window_start FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '3' SECOND, INTERVAL '5' SECOND))
GROUP BY window_start, window_end
-- batch
SELECT DISTINCT window_start FROM hopped(t, 5, 3)

-- case: hop bounds in where, a key and an argument
-- append-only
SELECT window_start, ts - window_start < INTERVAL 3 SECOND AS early, sum(epoch(window_end - ts)), count(DISTINCT k)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '10' SECOND, INTERVAL '1' SECOND))
WHERE ts < window_end - INTERVAL 1 SECOND AND v > 0
GROUP BY window_start, window_end, early
-- batch
SELECT window_start, ts - window_start < INTERVAL 3 SECOND, sum(epoch(window_end - ts)), count(DISTINCT k)
FROM hopped(t, 10, 4, shift := 1) WHERE ts < window_end - INTERVAL 1 SECOND AND v > 0 GROUP BY ALL

-- case: hop bounds as the argument itself
-- append-only
SELECT window_end, max(window_start), count(DISTINCT window_end)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND)) GROUP BY window_end
-- batch
SELECT window_end, max(window_start), count(DISTINCT window_end) FROM hopped(t, 10, 5) GROUP BY 1

-- case: tumble bounds in where and an argument
-- append-only
SELECT window_start, min(ts - window_start)::TEXT, max(window_end), count(DISTINCT window_start)
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND))
WHERE window_start >= '1969-12-31 23:59:40' GROUP BY window_start
-- batch
SELECT window_start, min(ts - window_start)::TEXT, max(window_end), count(DISTINCT window_start)
FROM tumbled(t, 10) WHERE window_start >= '1969-12-31 23:59:40' GROUP BY 1

-- case: hop through subqueries that compute from the bounds
-- append-only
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
-- append-only
SELECT upper(k) || '!' AS shout, count(*) FILTER (WHERE v > 2), sum(12 / v) FILTER (WHERE v <> 0),
       max(v) - min(v) AS spread, spread * 2, sum(v) / count(*), avg(v) FILTER (WHERE false)
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND))
GROUP BY window_start, (UPPER( K )) HAVING sum(big) <> 0 AND spread > 1
-- batch
SELECT upper(k) || '!', count(*) FILTER (WHERE v > 2), sum(12 / nullif(v, 0)),
       max(v) - min(v) AS spread, spread * 2, sum(v) / count(*), NULL
FROM tumbled(t, 30) GROUP BY window_start, upper(k) HAVING sum(big) <> 0 AND spread > 1

-- case: having prefers an alias to an ungrouped column
-- append-only
SELECT k, sum(v) AS v FROM t GROUP BY k, tumble(INTERVAL '20 seconds') HAVING v > 8 AND max(v) > 5
-- batch
SELECT k, sum(v) FROM tumbled(t, 20) GROUP BY k, window_start HAVING sum(v) > 8 AND max(v) > 5

-- case: one distinct aggregate
-- append-only
SELECT k, window_start, count(DISTINCT v)
FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY ALL
-- batch
SELECT k, window_start, count(DISTINCT v) FROM tumbled(t, 10) GROUP BY ALL

-- case: many distinct aggregates beside plain ones
-- append-only
SELECT k, window_start, window_end, count(DISTINCT v), sum(DISTINCT v), avg(DISTINCT price), count(DISTINCT k),
       count(DISTINCT v) FILTER (WHERE flag), count(DISTINCT (v, flag)), min(DISTINCT x), count(*), sum(v), avg(x), min(k)
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '6' SECOND, INTERVAL '10' SECOND, INTERVAL '1' SECOND))
GROUP BY k, window_start, window_end
-- batch
SELECT k, window_start, window_end, count(DISTINCT v), sum(DISTINCT v), avg(DISTINCT price), count(DISTINCT k),
       count(DISTINCT v) FILTER (WHERE flag), count(DISTINCT (v, flag)), min(DISTINCT x), count(*), sum(v), avg(x), min(k)
FROM hopped(t, 10, 6, shift := 1) GROUP BY ALL

-- case: nested keys and extremes
-- append-only
SELECT tags, place, min(tags), max(place), count(*) FROM t GROUP BY tumble(INTERVAL '50 seconds'), tags, place
-- batch
SELECT tags, place, min(tags), max(place), count(*) FROM tumbled(t, 50) GROUP BY window_start, tags, place

-- case: arroyo by alias
-- append-only
SELECT tumble(interval '10 seconds') AS window, window.start, window.end, k, count(*) FROM t GROUP BY window, k
-- batch
SELECT (window_start, window_end), window_start, window_end, k, count(*) FROM tumbled(t, 10) GROUP BY ALL

-- case: arroyo by ordinal, through a view and a subquery
-- append-only
CREATE VIEW counts AS SELECT k, hop(interval '5 seconds', interval '10 seconds') AS w, count(*) AS n FROM t GROUP BY 1, 2;
SELECT s.w.start, w.end, n FROM (SELECT * FROM counts WHERE n > 1) s WHERE w.start > '1970-01-01'
-- batch
SELECT window_start, window_end, count(*) FROM hopped(t, 10, 5) WHERE window_start > '1970-01-01'
GROUP BY k, window_start, window_end HAVING count(*) > 1

-- case: arroyo by the call itself, over a subquery that leaves out the time
-- append-only
SELECT TUMBLE(INTERVAL '10' SECOND).start, sum(w) FROM (SELECT v + 1 AS w FROM t) GROUP BY tumble(interval '10000 ms')
-- batch
SELECT window_start, sum(v + 1) FROM tumbled(t, 10) GROUP BY 1

-- case: arroyo assigned in a subquery and grouped outside
-- append-only
SELECT window.end, k, max(v)
FROM (SELECT hop(interval '5 seconds', interval '15 seconds') window, k, v FROM t) WHERE v < 5 GROUP BY window, k
-- batch
SELECT window_end, k, max(v) FROM hopped(t, 15, 5) WHERE v < 5 GROUP BY ALL

-- case: a window over a union
-- append-only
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
-- append-only
SELECT k, count(*) FROM (SELECT k FROM t UNION ALL SELECT k FROM other) GROUP BY k, tumble(INTERVAL '10 seconds')
-- batch
SELECT k, count(*) FROM (FROM tumbled(t, 10) UNION ALL FROM tumbled(other, 10)) GROUP BY k, window_start

-- case: union of aggregates and rows
-- append-only
SELECT k, count(*) FROM t GROUP BY k, tumble(INTERVAL '10 seconds')
UNION ALL SELECT k AS key, count(1) + 1 FROM t GROUP BY tumble(INTERVAL '10' SECOND), key
UNION ALL SELECT k, v FROM t
-- batch
SELECT k, count(*) FROM tumbled(t, 10) GROUP BY k, window_start
UNION ALL SELECT k, count(*) + 1 FROM tumbled(t, 10) GROUP BY k, window_start UNION ALL SELECT k, v FROM t

-- case: a window on a date
-- append-only
SELECT window_start, count(*) FROM TABLE(TUMBLE(TABLE plain, DESCRIPTOR(day), INTERVAL '2' DAY)) GROUP BY 1
-- batch
SELECT window_start, count(*) FROM tumbled(plain, 172800, "on" := 'day') GROUP BY 1

-- case: a window on a zoned time
-- append-only
SELECT window_start, window_time, count(DISTINCT k)
FROM TABLE(HOP(TABLE plain, DESCRIPTOR(zoned), INTERVAL '5' SECOND, INTERVAL '10' SECOND)) GROUP BY ALL
-- batch
SELECT window_start::TIMESTAMPTZ, window_end::TIMESTAMPTZ - INTERVAL 1 MILLISECOND, count(DISTINCT k)
FROM hopped(plain, 10, 5, "on" := 'zoned') GROUP BY ALL

-- case: arroyo on the only timestamp that a subquery keeps
-- append-only
SELECT count(*) FROM (SELECT ts, day FROM plain) GROUP BY tumble(INTERVAL '0.5' SECOND * 20)
-- batch
SELECT count(*) FROM tumbled(plain, 10) GROUP BY window_start

-- case: names that the compiler uses itself
-- append-only
SELECT pane_start, key, count, count(*), sum(Window_Last), count(DISTINCT count_argument)
FROM (SELECT lower(k) AS pane_start, v + 1 AS key, v % 2 AS count, v * 2 AS Window_Last, -v AS count_argument FROM t)
GROUP BY 1, 2, 3, -key, tumble(INTERVAL '50 seconds')
-- batch
SELECT lower(k), v + 1, v % 2, count(*), sum(v * 2), count(DISTINCT -v) FROM tumbled(t, 50) GROUP BY 1, 2, 3, window_start
