-- Trips and takings for each zone and hour.
--   tailrace run hourly.sql      reads data/, writes out/hourly/, and next time reads only new files
--   tailrace test                runs hourly.test.yaml, and touches neither folder

CREATE TABLE trips (
  ts TIMESTAMP,
  zone TEXT,
  fare DECIMAL(10, 2),
  -- A row may come up to five minutes out of order.
  WATERMARK FOR ts AS ts - INTERVAL '5' MINUTE
) WITH (connector = 'filesystem', path = 'data', format = 'csv');

CREATE TABLE hourly WITH (connector = 'filesystem', path = 'out/hourly', format = 'json');

INSERT INTO hourly
SELECT zone, window_start AS hour, count(*) AS trips, sum(fare) AS takings
FROM TABLE(TUMBLE(TABLE trips, DESCRIPTOR(ts), INTERVAL '1' HOUR))
GROUP BY zone, window_start, window_end;
