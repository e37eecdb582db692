
-- case: in the select list
-- append-only
SELECT k, unnest(tags) FROM t

-- case: side by side
-- append-only
SELECT unnest(tags), unnest(range(v)) + 1 FROM t

-- case: two levels
-- append-only
SELECT unnest(unnest([tags, [k]])) FROM t
-- batch
SELECT unnest([tags, [k]], recursive := true) FROM t

-- case: in from
-- append-only
SELECT k, tag FROM t CROSS JOIN UNNEST(tags) AS u (tag) WHERE tag <> 'y'

-- case: left, with ordinality
-- append-only
SELECT k, tag, n FROM t LEFT JOIN UNNEST(tags) WITH ORDINALITY AS u (tag, n) ON TRUE
-- batch
SELECT k, unnest(CASE WHEN len(tags) > 0 THEN tags ELSE [NULL] END), unnest(range(1, len(tags) + 1)) FROM t

-- case: twice, as a product
-- append-only
SELECT one, two FROM t, UNNEST(tags) a (one), UNNEST(tags) b (two)

-- case: structs and decimals
-- append-only
SELECT item.city, amount FROM t, UNNEST([place, NULL]) a (item), UNNEST([price, price * 2]) b (amount)

-- case: a map
-- append-only
SELECT name, number FROM t, UNNEST(MAP {'v': v, 'twice': v * 2}) AS m (name, number)
-- batch
SELECT unnest(['v', 'twice']), unnest([v, v * 2]) FROM t

-- case: of changes
-- updating
SELECT k, unnest(tags) FROM changes

-- case: of changes, with ordinality
-- updating
SELECT tag, n FROM changes, UNNEST(tags) WITH ORDINALITY AS u (tag, n)

-- case: of an aggregate
-- updating
SELECT k, unnest(list(DISTINCT v)) FROM t GROUP BY k

-- case: counted, reading no column
-- updating
SELECT count(*) FROM t, UNNEST(tags)

-- case: feeding a window
-- append-only
SELECT tag, count(*) FROM t, UNNEST(tags) u (tag) GROUP BY tag, tumble(INTERVAL 20 SECOND)
-- batch
SELECT tag, count(*) FROM tumbled(t, 20), UNNEST(tags) u (tag) GROUP BY tag, window_start

-- case: of a constant
-- append-only
SELECT * FROM UNNEST([1, NULL, 3])

-- case: of nothing but NULL
-- append-only
SELECT v, unnest([NULL, NULL]) FROM t

-- case: no from
-- append-only
SELECT 1 + 1, 'x'

-- case: values of mixed types
-- append-only
SELECT * FROM (VALUES (1, 'a', NULL, [1]), (2.5, NULL, NULL, []))

-- case: an aggregate of values
-- updating
SELECT count(*), sum(n) FROM (VALUES (1), (2), (2)) AS numbers (n)

-- case: insert values
-- append-only
VALUES (1, 'a'), (2, NULL)
