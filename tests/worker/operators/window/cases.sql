-- Each case is a query, then after `-- batch` the same question for DuckDB.
-- A case whose name starts with "updating" may retract rows, and the others must not.

-- case: sessions of each key
SELECT k, window_start, window_end, window_time, count(*), sum(v), avg(price), min(doc), max(x)
FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), '3s')) GROUP BY k, window_start, window_end, window_time
-- batch
SELECT k, window_start, window_end, window_end - INTERVAL 1 MILLISECOND, count(*), sum(v), avg(price), min(doc), max(x)
FROM sessions(t, 3, k) GROUP BY ALL

-- case: sessions with distinct values, filters and lists
SELECT k, window_end, count(DISTINCT v), sum(DISTINCT v) FILTER (WHERE flag), median(v),
       var_pop(v), bit_xor(v), list(v ORDER BY ts, v), first(ts)
FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), '6s')) GROUP BY k, window_end
-- batch
SELECT k, window_end, count(DISTINCT v), sum(DISTINCT v) FILTER (WHERE flag), median(v),
       var_pop(v), bit_xor(v), list(v ORDER BY ts, v), min(ts)
FROM sessions(t, 6, k) GROUP BY ALL

-- case: sessions of all rows
SELECT window_start, count(*), stddev(x) FROM SESSION(TABLE t, DESCRIPTOR(ts), '1500ms') GROUP BY window_start
-- batch
SELECT window_start, count(*), stddev(x) FROM sessions(t, 1.5, 0) GROUP BY ALL

-- case: sessions grouped by more keys, whose filtered rows still prolong them
SELECT k, flag, window_start, window_end, sum(10 / v), count(DISTINCT x)
FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), '4s')) WHERE v <> 0 GROUP BY ALL
-- batch
SELECT k, flag, window_start, window_end, sum(10 / v), count(DISTINCT x) FROM sessions(t, 4, k) WHERE v <> 0 GROUP BY ALL

-- case: sessions grouped by fewer keys, and filtered by their bounds
SELECT window_start, window_end, count(DISTINCT v), max(window_end - ts)
FROM TABLE(SESSION(TABLE t PARTITION BY (k, flag), DESCRIPTOR(ts), '4s')) WHERE ts > window_start GROUP BY ALL
-- batch
SELECT window_start, window_end, count(DISTINCT v), max(window_end - ts)
FROM sessions(t, 4, (k, flag)) WHERE ts > window_start GROUP BY ALL

-- case: sessions without an aggregate
SELECT k, tags, place, window_start, window_end
FROM TABLE(SESSION(DATA => TABLE t PARTITION BY k, flag, TIMECOL => DESCRIPTOR(ts), GAP => '5s'))
-- batch
SELECT k, tags, place, window_start, window_end FROM sessions(t, 5, (k, flag))

-- case: the last row of each session
SELECT k, ts FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), '3s'))
QUALIFY row_number() OVER (PARTITION BY k, window_start, window_end ORDER BY ts DESC) = 1
-- batch
SELECT k, max(ts) FROM sessions(t, 3, k) GROUP BY k, window_start

-- case: Arroyo's sessions, formed after WHERE
SELECT session('4s') AS window, upper(k), count(*), count(DISTINCT v) FROM t WHERE v > 0 GROUP BY 1, 2 HAVING count(*) > 1
-- batch
WITH kept AS (FROM t WHERE v > 0)
SELECT (window_start, window_end), upper(k), count(*), count(DISTINCT v) FROM sessions(kept, 4, upper(k)) GROUP BY ALL HAVING count(*) > 1

-- case: sessions with no watermark
SELECT k, SESSION_START(zoned, '3s')::TIMESTAMP, count(*) FROM plain GROUP BY k, SESSION(zoned, '3s')
-- batch
SELECT k, window_start + INTERVAL 3 SECOND, count(*) FROM sessions(plain, 3, k) GROUP BY ALL

-- case: updating: the start of a session does not say whose it is
SELECT window_start, count(*) FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), '3s')) GROUP BY window_start
-- batch
SELECT window_start, count(*) FROM sessions(t, 3, k) GROUP BY ALL

-- case: updating: sessions of rows that change
WITH latest AS (SELECT k, v, flag, max(ts) AS ts FROM t GROUP BY ALL)
SELECT flag, session('2s') AS window, count(*), sum(v) FROM latest GROUP BY flag, window
-- batch
WITH latest AS (SELECT k, v, flag, max(ts) AS ts FROM t GROUP BY ALL)
SELECT flag, (window_start, window_end), count(*), sum(v) FROM sessions(latest, 2, flag) GROUP BY ALL

-- case: updating: each changing row with its session
WITH latest AS (SELECT k, v, max(ts) FILTER (WHERE flag) AS ts FROM t GROUP BY ALL)
SELECT k, v, window_start, window_end FROM SESSION(TABLE latest, DESCRIPTOR(ts), '2s') WHERE ts IS NOT NULL
-- batch
WITH latest AS (SELECT k, v, max(ts) AS ts FROM t WHERE flag GROUP BY ALL)
SELECT k, v, window_start, window_end FROM sessions(latest, 2, 0)

-- case: cumulate
SELECT k, window_start, window_end, count(*), max(v), count(DISTINCT v) FILTER (WHERE flag)
FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), '5s', '20s', '7s')) GROUP BY ALL
-- batch
SELECT k, window_start, window_end, count(*), max(v), count(DISTINCT v) FILTER (WHERE flag) FROM cumulated(t, 5, 20, 7) GROUP BY ALL

-- case: cumulate with an argument that reads the bounds
SELECT window_end, max(window_end - ts) FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), '5s', '20s')) GROUP BY window_end
-- batch
SELECT window_end, max(window_end - ts) FROM cumulated(t, 5, 20, 0) GROUP BY ALL

-- case: updating: the start of a cumulating window does not say which it is
SELECT window_start, count(*) FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), '5s', '20s')) GROUP BY window_start
-- batch
SELECT window_start, count(*) FROM cumulated(t, 5, 20, 0) GROUP BY ALL

-- case: cumulating windows joined
WITH a AS (SELECT window_start s, window_end e, count(*) n FROM CUMULATE(TABLE t, DESCRIPTOR(ts), '5s', '20s') GROUP BY ALL),
     b AS (SELECT window_start s, window_end e, sum(v) m FROM CUMULATE(TABLE other, DESCRIPTOR(ts), '5s', '20s') GROUP BY ALL)
SELECT a.e, b.e, n, m FROM a JOIN b ON a.s = b.s
-- batch
WITH a AS (SELECT window_start s, window_end e, count(*) n FROM cumulated(t, 5, 20, 0) GROUP BY ALL),
     b AS (SELECT window_start s, window_end e, sum(v) m FROM cumulated(other, 5, 20, 0) GROUP BY ALL)
SELECT a.e, b.e, n, m FROM a JOIN b ON a.s = b.s

-- case: cascading windows with the same column names
WITH small AS (SELECT window_start, window_end, window_time, k, count(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), '2s') GROUP BY ALL)
SELECT window_start, window_end, sum(n), max(n) FROM TUMBLE(TABLE small, DESCRIPTOR(window_time), '10s') GROUP BY ALL
-- batch
WITH small AS (SELECT window_start AS ts, k, count(*) AS n FROM tumbled(t, 2) GROUP BY ALL)
SELECT window_start, window_end, sum(n), max(n) FROM tumbled(small, 10) GROUP BY ALL

-- case: a window on the start of windows that it cuts
WITH small AS (SELECT window_start AS ts, count(*) AS n FROM HOP(TABLE t, DESCRIPTOR(ts), '3s', '9s') GROUP BY ALL)
SELECT window_start, sum(n) FROM HOP(TABLE small, DESCRIPTOR(ts), '5s', '10s', '1s') GROUP BY ALL
-- batch
WITH small AS (SELECT window_start AS ts, count(*) AS n FROM hopped(t, 9, 3) GROUP BY ALL)
SELECT window_start, sum(n) FROM hopped(small, 10, 5, shift := 1) GROUP BY ALL

-- case: a window on the end of sessions
WITH visits AS (SELECT session('3s') AS window, k FROM t GROUP BY ALL)
SELECT window_start, count(*) FROM TUMBLE(TABLE visits, DESCRIPTOR(window.end), '10s') GROUP BY ALL
-- batch
WITH visits AS (SELECT DISTINCT window_end AS ts, k FROM sessions(t, 3, k))
SELECT window_start, count(*) FROM tumbled(visits, 10) GROUP BY ALL

-- case: Arroyo's window over a windowed subquery
SELECT tumble('12s') AS window, max(n) FROM (SELECT tumble('3s') AS window, k, count(*) AS n FROM t GROUP BY window, k) GROUP BY window
-- batch
WITH small AS (SELECT window_start AS ts, k, count(*) AS n FROM tumbled(t, 3) GROUP BY ALL)
SELECT (window_start, window_end), max(n) FROM tumbled(small, 12) GROUP BY ALL

-- case: Arroyo's second aggregate in the same window
WITH counts AS (SELECT hop('4s', '8s') AS window, k, count(*) AS n FROM t GROUP BY window, k)
SELECT window, max(n) FROM counts GROUP BY window UNION ALL SELECT hop('4s', '8s'), min(n) FROM counts GROUP BY 1
-- batch
WITH counts AS (SELECT (window_start, window_end) AS w, k, count(*) AS n FROM hopped(t, 8, 4) GROUP BY ALL)
SELECT w, max(n) FROM counts GROUP BY w UNION ALL SELECT w, min(n) FROM counts GROUP BY w

-- case: cascading group windows
WITH small AS (SELECT TUMBLE_ROWTIME(ts, '2s') AS rowtime, k, sum(v) AS n FROM t GROUP BY TUMBLE(ts, '2s'), k)
SELECT HOP_START(rowtime, '4s', '8s'), HOP_END(rowtime, '4s', '8s'), max(n) FROM small
GROUP BY HOP(rowtime, '4s', '8s') HAVING HOP_END(rowtime, '4s', '8s') > '1970-01-01'
-- batch
WITH small AS (SELECT window_start AS ts, k, sum(v) AS n FROM tumbled(t, 2) GROUP BY ALL)
SELECT window_start, window_end, max(n) FROM hopped(small, 8, 4) WHERE window_end > '1970-01-01' GROUP BY ALL

-- case: updating: cumulating windows of rows that change
WITH latest AS (SELECT k, v, max(ts) AS ts FROM t GROUP BY ALL)
SELECT window_end, count(DISTINCT k) FROM CUMULATE(TABLE latest, DESCRIPTOR(ts), '5s', '20s') GROUP BY window_start, window_end
-- batch
WITH latest AS (SELECT k, v, max(ts) AS ts FROM t GROUP BY ALL)
SELECT window_end, count(DISTINCT k) FROM cumulated(latest, 5, 20, 0) GROUP BY ALL

-- case: local days
SELECT window_start, window_end, count(*), count(DISTINCT v) FROM TUMBLE(TABLE years, DESCRIPTOR(ts), '1 day', 'Europe/Berlin') GROUP BY ALL
-- batch
SELECT instant(day, 'Europe/Berlin'), instant(day + INTERVAL 1 DAY, 'Europe/Berlin'), count(*), count(DISTINCT v)
FROM (SELECT date_trunc('day', local(ts, 'Europe/Berlin')) AS day, v FROM years) GROUP BY ALL

-- case: local days that start at six, for each row
SELECT ts, tumble('1 day', time_zone => 'america/new_york', offset => '6 hours').start FROM years
-- batch
SELECT ts, instant(date_trunc('day', local(ts, 'America/New_York') - INTERVAL 6 HOUR) + INTERVAL 6 HOUR, 'America/New_York') FROM years

-- case: hours in a zone that is half an hour off
SELECT epoch(TUMBLE_START(ts, '1 hour', '+05:30')), count(*) FROM years GROUP BY TUMBLE(ts, '1 hour', '+05:30')
-- batch
SELECT epoch(date_trunc('hour', ts + INTERVAL 30 MINUTE)) - 1800, count(*) FROM years GROUP BY ALL

-- case: quarters of local months
WITH months AS (SELECT window_start, count(*) AS n FROM TUMBLE(TABLE years, DESCRIPTOR(ts), INTERVAL '1' MONTH, 'Australia/Sydney') GROUP BY ALL)
SELECT window_start, max(n), sum(n) FROM TUMBLE(TABLE months, DESCRIPTOR(window_start), INTERVAL '1' QUARTER, TIME_ZONE => 'Australia/Sydney') GROUP BY ALL
-- batch
SELECT instant(date_trunc('quarter', month), 'Australia/Sydney'), max(n), sum(n)
FROM (SELECT date_trunc('month', local(ts, 'Australia/Sydney')) AS month, count(*) AS n FROM years GROUP BY ALL) GROUP BY ALL

-- case: years that start on the sixth of April
SELECT tumble(INTERVAL '1' YEAR, INTERVAL '3 months 5 days').start, sum(v) FROM years GROUP BY tumble(INTERVAL '1' YEAR, INTERVAL '3 months 5 days')
-- batch
SELECT date_trunc('year', ts - INTERVAL 5 DAY - INTERVAL 3 MONTH) + INTERVAL '3 months 5 days', sum(v) FROM years GROUP BY ALL

-- case: three months every two
SELECT window_start, window_end, count(*) FROM HOP(TABLE years, DESCRIPTOR(ts), INTERVAL '2' MONTH, INTERVAL '3' MONTH, INTERVAL '3' MONTH) GROUP BY ALL
-- batch
SELECT start, start + INTERVAL 3 MONTH AS stop, count(*)
FROM years, range(TIMESTAMP '2023-02-01', TIMESTAMP '2026-01-01', INTERVAL 2 MONTH) AS starts (start)
WHERE ts >= start AND ts < stop GROUP BY ALL

-- case: the month so far
SELECT window_start, window_end, count(*) FROM CUMULATE(TABLE years, DESCRIPTOR(ts), '1 day', INTERVAL '1' MONTH) GROUP BY ALL
-- batch
SELECT date_trunc('month', day), day + INTERVAL 1 DAY, count(*)
FROM years JOIN range(TIMESTAMP '2023-01-01', TIMESTAMP '2026-01-01', INTERVAL 1 DAY) AS days (day)
ON date_trunc('month', day) = date_trunc('month', ts) AND ts < day + INTERVAL 1 DAY GROUP BY ALL

-- case: the local day so far, with no window for an hour that is skipped
SELECT window_end, count(*) FROM CUMULATE(TABLE years, DESCRIPTOR(ts), '1 hour', '1 day', 'Europe/Berlin') GROUP BY ALL
-- batch
SELECT (hour + INTERVAL 1 HOUR)::TIMESTAMPTZ, count(*)
FROM years JOIN range(TIMESTAMP '2023-10-01', TIMESTAMP '2025-06-01', INTERVAL 1 HOUR) AS hours (hour)
ON local(hour, 'Europe/Berlin')::DATE = local(ts, 'Europe/Berlin')::DATE AND ts < hour + INTERVAL 1 HOUR
WHERE hour <> '2024-10-27 00:00' GROUP BY ALL

-- case: local hops with a bound in the hour that is skipped
SELECT window_start, window_end, count(*)
FROM HOP(TABLE years, DESCRIPTOR(ts), '2 hours', '5 hours', 'Europe/Berlin') WHERE ts < '2024-10-01' GROUP BY ALL
-- batch
SELECT instant(start, 'Europe/Berlin'), instant(start + INTERVAL 5 HOUR, 'Europe/Berlin'), count(*)
FROM (SELECT local(ts, 'Europe/Berlin') AS shown FROM years WHERE ts < '2024-10-01'),
     range(TIMESTAMP '2023-11-01', TIMESTAMP '2024-10-02', INTERVAL 2 HOUR) AS starts (start)
WHERE shown >= start AND shown < start + INTERVAL 5 HOUR GROUP BY ALL

-- case: updating: days of a local time
SELECT date_trunc('day', ts::TIMESTAMPTZ AT TIME ZONE 'Europe/Berlin'), count(*) FROM years GROUP BY 1
-- batch
SELECT date_trunc('day', local(ts, 'Europe/Berlin')), count(*) FROM years GROUP BY 1
