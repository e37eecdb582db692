
-- case: union
-- append-only
SELECT k FROM t UNION SELECT stamp FROM other

-- case: union, then union all
-- append-only
SELECT k FROM t UNION SELECT k FROM other UNION ALL SELECT k FROM plain

-- case: union all, then union
-- append-only
SELECT k FROM t UNION ALL SELECT k FROM other UNION SELECT k FROM plain

-- case: union all of new rows and changes
-- updating
SELECT k, v FROM t UNION ALL SELECT k, v FROM changes UNION ALL SELECT k, count(*) FROM other GROUP BY k

-- case: union of changes
-- updating
SELECT k, v FROM keyed UNION SELECT k, v FROM changes

-- case: intersect
-- append-only
SELECT k, v FROM t INTERSECT SELECT k, v FROM other

-- case: except
-- updating
SELECT k, v FROM t EXCEPT SELECT k, v FROM other

-- case: intersect all
-- updating
SELECT k, v FROM t INTERSECT ALL SELECT k, v FROM other

-- case: except all
-- updating
SELECT k, v FROM t EXCEPT ALL SELECT k, v FROM other

-- case: except all of changes
-- updating
SELECT k FROM changes EXCEPT ALL SELECT k FROM keyed

-- case: intersect of changes
-- updating
SELECT k, v FROM changes INTERSECT SELECT k, v FROM keyed

-- case: a table except itself
-- updating
SELECT k, v FROM t EXCEPT ALL SELECT k, v FROM t
-- no rows

-- case: except nothing
-- updating
SELECT k FROM t EXCEPT SELECT k FROM nothing

-- case: intersect binds more tightly
-- updating
SELECT v FROM t WHERE v < 3 EXCEPT SELECT v FROM other WHERE v > 0 INTERSECT SELECT v FROM plain WHERE v <> 1

-- case: intersect binds more tightly than union
-- append-only
SELECT v FROM t WHERE v < 0 UNION ALL SELECT v FROM other WHERE v > 0 INTERSECT SELECT v FROM plain WHERE v > 4

-- case: different types, constants and NULL
-- append-only
SELECT v, 1, NULL FROM t INTERSECT SELECT big, 1.0, NULL FROM other

-- case: constants and NULL, with all
-- updating
SELECT v, v, 1, NULL FROM t EXCEPT ALL SELECT big, big, 1.0, NULL FROM other

-- case: nested values
-- updating
SELECT tags, place, v FROM t EXCEPT SELECT tags, place, v FROM other

-- case: ordered and limited
-- updating
SELECT v FROM t UNION SELECT big FROM other ORDER BY 1 DESC LIMIT 3
