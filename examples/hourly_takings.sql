-- Taxi trips and takings for each zone and hour. Run it from the project's root:
--   tailrace run examples/hourly_takings.sql
CREATE TABLE trips (
  ts TIMESTAMP, zone TEXT, fare DECIMAL(10, 2),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (connector = 'filesystem', path = 'examples/data/trips.json');

SELECT window_start AS hour, zone, count(*) AS trips, sum(fare) AS takings
FROM TABLE(TUMBLE(TABLE trips, DESCRIPTOR(ts), INTERVAL '1' HOUR))
GROUP BY zone, window_start, window_end;
