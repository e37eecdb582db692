-- A name is the case's group, two underscores, and the rest of its name.

-- scalar__pass_on: columns that are only passed on
SELECT id, name, amount, value FROM events;

-- scalar__filter: a filter and two expressions
SELECT id, amount * 2 AS doubled, value + quantity AS total FROM events WHERE quantity > 500 AND is_paid;

-- scalar__rare_filter: a filter that keeps one row in a thousand
SELECT id, name, label, value FROM events WHERE quantity = 7;

-- scalar__range_of_ids: a filter that most row groups cannot pass
SELECT id, name, label, value FROM events WHERE id BETWEEN 1000 AND 9000;

-- scalar__text: functions of text
SELECT upper(label) AS shouted, substr(name, 9, 4) || '-' || label AS code FROM events WHERE name LIKE '%7%';

-- scalar__regexp: a regular expression
SELECT regexp_extract(name, '-([0-9]{3})', 1) AS prefix FROM events;

-- scalar__times: functions of time
SELECT date_trunc('minute', ts) AS minute, strftime(ts, '%H:%M') AS clock FROM events;

-- scalar__unnest: a row for each tag
SELECT id, unnest(tags) AS tag FROM events;

-- scalar__union_all: two branches of one table
SELECT id, value FROM events WHERE is_paid UNION ALL SELECT id, -value FROM events WHERE quantity < 100;

-- aggregate__no_key: one row for all
SELECT count(*), sum(amount), avg(value), max(name) FROM events;

-- aggregate__few_text_keys: a label
SELECT label, count(*), sum(quantity) FROM events GROUP BY label;

-- aggregate__many_text_keys: a name
SELECT name, count(*), sum(quantity) FROM events GROUP BY name;

-- aggregate__two_keys: 90,000 pairs
SELECT few, label, count(*), max(value) FROM events GROUP BY few, label;

-- aggregate__rollup: three grouping sets
SELECT few, is_paid, sum(amount) FROM events GROUP BY ROLLUP (few, is_paid);

-- aggregate__of_an_aggregate: how many users have each count
SELECT n, count(*) FROM (SELECT many, count(*) AS n FROM events GROUP BY many) GROUP BY n;

-- aggregate__distinct_names: many distinct values in few groups
SELECT few, count(DISTINCT name) FROM events GROUP BY few;

-- set__distinct_few: 300 labels
SELECT DISTINCT label FROM events;

-- set__distinct_many: names
SELECT DISTINCT name FROM events;

-- set__except: users with no large order
SELECT id FROM users EXCEPT SELECT many FROM events WHERE quantity > 900;

-- set__intersect: users with both kinds of order
SELECT many FROM events WHERE quantity > 900 INTERSECT SELECT many FROM events WHERE quantity < 100;

-- join__inner: each event with its user
SELECT e.id, e.amount, u.country FROM events e JOIN users u ON e.many = u.id;

-- join__inner_few_keys: each event with one of 300 rows
SELECT e.id, e.amount, u.name FROM events e JOIN users u ON e.few = u.id WHERE u.id < 300;

-- join__text_key: each event with the count of its name
SELECT e.id, n.times FROM events e JOIN (SELECT name, count(*) AS times FROM events GROUP BY name) n USING (name);

-- join__left: most events find no user
SELECT e.id, u.country FROM events e LEFT JOIN users u ON e.entity = u.id;

-- join__full: both sides have rows with no match
SELECT e.id, u.country FROM (SELECT * FROM events WHERE quantity < 100) e FULL JOIN users u ON e.entity = u.id;

-- join__semi: events of users in one country
SELECT id, amount FROM events WHERE many IN (SELECT id FROM users WHERE country = 'country-7');

-- join__anti: users with no large order
SELECT id, name FROM users u WHERE NOT EXISTS (SELECT 1 FROM events e WHERE e.many = u.id AND e.quantity > 900);

-- join__then_aggregate: takings by country
SELECT u.country, sum(e.amount) FROM events e JOIN users u ON e.many = u.id GROUP BY u.country;

-- join__scalar_subquery: events above the mean of their key
SELECT id FROM events e WHERE quantity > 1.9 * (SELECT avg(quantity) FROM events WHERE few = e.few);

-- join__updating: the latest events with their users
SELECT e.id, e.amount, u.country FROM latest e JOIN users u ON e.many = u.id;

-- join__left_updating: the same as an outer join
SELECT e.id, u.country FROM latest e LEFT JOIN users u ON e.entity = u.id;

-- join__interval: a user's events within a minute of each other
SELECT a.id, b.id AS other FROM events a JOIN events b
ON a.many = b.many AND b.ts BETWEEN a.ts + INTERVAL '1' SECOND AND a.ts + INTERVAL '60' SECOND;

-- join__interval_few_keys: each event with the rates of its last minute
SELECT e.id, r.rate FROM events e JOIN rates r
ON e.few = r.few AND r.ts BETWEEN e.ts - INTERVAL '60' SECOND AND e.ts;

-- join__temporal: each event with the rate of its time
SELECT e.id, e.value * r.rate AS worth FROM events e ASOF JOIN rates r ON e.few = r.few AND e.ts >= r.ts;

-- join__lookup: each event's user, from a file
SELECT e.id, u.country FROM events e JOIN users FOR SYSTEM_TIME AS OF PROCTIME() AS u ON e.many = u.id;

-- window__tumble_few_keys: totals of each minute
SELECT few, window_start, count(*), sum(amount), max(value)
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY few, window_start, window_end;

-- window__tumble_many_keys: totals of ten minutes
SELECT name, window_start, count(*), sum(value)
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '10' MINUTE)) GROUP BY name, window_start, window_end;

-- window__tumble_distinct: users of each minute
SELECT window_start, count(DISTINCT many)
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end;

-- window__tumble_median: statistics of each minute
SELECT few, window_start, median(value), stddev(value)
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY few, window_start, window_end;

-- window__hop: five minutes, every minute
SELECT few, window_start, count(*), max(value)
FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '5' MINUTE))
GROUP BY few, window_start, window_end;

-- window__cumulate: ten minutes so far, every minute
SELECT few, window_end, sum(amount)
FROM TABLE(CUMULATE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '10' MINUTE))
GROUP BY few, window_start, window_end;

-- window__session: a user's visits
SELECT many, window_start, count(*)
FROM TABLE(SESSION(TABLE events PARTITION BY many, DESCRIPTOR(ts), INTERVAL '5' MINUTE))
GROUP BY many, window_start, window_end;

-- window__long_hop: half an hour, every ten seconds
SELECT few, window_start, count(*), min(value)
FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '30' MINUTE))
GROUP BY few, window_start, window_end;

-- window__tumble_updating: totals of each minute, over rows that are retracted
SELECT few, window_start, count(*), sum(amount)
FROM TABLE(TUMBLE(TABLE latest, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY few, window_start, window_end;

-- window__session_updating: visits, over rows that are retracted
SELECT many, window_start, count(*)
FROM TABLE(SESSION(TABLE latest PARTITION BY many, DESCRIPTOR(ts), INTERVAL '5' MINUTE))
GROUP BY many, window_start, window_end;

-- rank__top_of_each_window: three of each key in each minute
SELECT few, id, value FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
QUALIFY row_number() OVER (PARTITION BY few, window_start, window_end ORDER BY value DESC) <= 3;

-- rank__top_by_text: five of each key
SELECT few, id, name FROM events QUALIFY row_number() OVER (PARTITION BY few ORDER BY name, id) <= 5;

-- rank__large_ties: the rows with each key's two highest tenths
SELECT few, id FROM events QUALIFY dense_rank() OVER (PARTITION BY few ORDER BY quantity / 100 DESC) <= 2;

-- rank__every_rank: no limit
SELECT id, rank() OVER (PARTITION BY few ORDER BY value) FROM events;

-- rank__no_partition: a number for every row
SELECT id, row_number() OVER (ORDER BY value, id) FROM events;

-- rank__first_row_by_time: each name's first event
SELECT id, name, value FROM events QUALIFY row_number() OVER (PARTITION BY name ORDER BY ts) = 1;

-- rank__last_row: each entity's latest event
SELECT id, entity, name, value FROM latest;

-- rank__top_few_keys: ten of each key
SELECT few, id, value FROM events QUALIFY row_number() OVER (PARTITION BY few ORDER BY value DESC) <= 10;

-- rank__top_many_keys: three of each user, with ranks
SELECT many, id, rank() OVER (PARTITION BY many ORDER BY quantity DESC) AS place FROM events QUALIFY place <= 3;

-- rank__top_updating: ten of each key, among rows that are retracted
SELECT few, id, value FROM latest QUALIFY row_number() OVER (PARTITION BY few ORDER BY value DESC) <= 10;

-- rank__order_by_limit: the hundred largest
SELECT id, name, value FROM events ORDER BY value DESC LIMIT 100;

-- over__running_few_keys: a running sum with lag
SELECT id, sum(quantity) OVER w AS total, lag(value) OVER w AS previous
FROM events WINDOW w AS (PARTITION BY few ORDER BY ts);

-- over__running_many_keys: a running sum with lag
SELECT id, sum(quantity) OVER w AS total, lag(value) OVER w AS previous
FROM events WINDOW w AS (PARTITION BY many ORDER BY ts);

-- over__range_frame: the mean of the last minute
SELECT id, avg(value) OVER (PARTITION BY few ORDER BY ts RANGE INTERVAL '1' MINUTE PRECEDING) FROM events;

-- over__rows_frame: the greatest of the last ten
SELECT id, max(value) OVER (PARTITION BY few ORDER BY ts ROWS 9 PRECEDING) FROM events;

-- over__running_distinct: distinct quantities so far
SELECT id, count(DISTINCT quantity) OVER (PARTITION BY few ORDER BY ts) FROM events;

-- over__lead_few_keys: each event's next value
SELECT id, lead(value) OVER (PARTITION BY few ORDER BY id) FROM events;

-- over__lead_many_keys: each event's next value
SELECT id, lead(value) OVER (PARTITION BY many ORDER BY id) FROM events;

-- over__running_extremes: the greatest value so far, and a sum of doubles
SELECT id, max(value) OVER w, sum(value) OVER w FROM events WINDOW w AS (PARTITION BY few ORDER BY ts);

-- over__running_stddev: over every earlier row
SELECT id, stddev(value) OVER (PARTITION BY few ORDER BY id) FROM events;

-- over__moving_median: of the last twenty
SELECT id, median(value) OVER (PARTITION BY few ORDER BY ts ROWS 19 PRECEDING) FROM events;

-- over__percent_rank: each event's place among its user's
SELECT id, percent_rank() OVER (PARTITION BY many ORDER BY value) FROM events;

-- over__whole_partition: each event beside its user's total
SELECT id, sum(quantity) OVER (PARTITION BY many) FROM events;

-- over__updating: a running sum over rows that are retracted
SELECT id, sum(quantity) OVER (PARTITION BY many ORDER BY id) FROM latest;
