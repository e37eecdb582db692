-- Clicks from Kafka to two Parquet tables, partitioned by day: each click once, and each visit.

-- Forget a click's id after a week, so that the state of the deduplication has a bound.
SET state_ttl = '7 days';

CREATE TABLE raw_clicks (
  click_id TEXT NOT NULL,
  user_id BIGINT NOT NULL,
  page TEXT NOT NULL,
  ts TIMESTAMP,
  WATERMARK FOR ts AS ts - INTERVAL '2' MINUTE
) WITH (
  connector = 'kafka', bootstrap_servers = '${brokers}', topic = 'clicks',
  timestamp_format = 'unix_millis', bad_data = 'reject'
);

CREATE TABLE clicks WITH (
  connector = 'filesystem', path = '${lake}/clicks', format = 'parquet', partitioning.fields = 'day'
);

CREATE TABLE sessions WITH (
  connector = 'filesystem', path = '${lake}/sessions', format = 'parquet', partitioning.fields = 'day'
);

-- A browser that gets no answer sends its click again.
CREATE VIEW unique_clicks AS
SELECT * FROM raw_clicks
QUALIFY row_number() OVER (PARTITION BY click_id ORDER BY ts) = 1;

INSERT INTO clicks
SELECT *, CAST(ts AS DATE) AS day FROM unique_clicks;

INSERT INTO sessions
SELECT user_id,
       window_start AS started_at,
       max(ts) AS ended_at,
       count(*) AS clicks,
       arg_min(page, ts) AS landing_page,
       bool_or(page = '/checkout') AS converted,
       CAST(window_start AS DATE) AS day
FROM TABLE(SESSION(TABLE unique_clicks PARTITION BY user_id, DESCRIPTOR(ts), INTERVAL '30' MINUTE))
GROUP BY user_id, window_start, window_end;
