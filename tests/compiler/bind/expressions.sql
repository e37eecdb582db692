-- One expression a line. Each must give DuckDB's values, in DuckDB's type.
7 / 2
v / 2
v // 2
-v / 2 * 3
v / 2.0
price / 3
x // 2
v % 3
MOD(v, 3) + mod(v + 1, 2 + 1) * 2
-v ^ 2
2 ^ v ^ 2
2 * v ** 2
- - v
+v
@v - 10
v & 3 | 4
v | 3 & 4
1 << abs(v) + 1
~v + 1
xor(v, 3)
1_000 + v
1e3 + .5
log(abs(x))
log(2, abs(x))
ln(abs(x)) + log2(abs(x))
round(price, 1)
round(x)
ceil(price) + floor(x)
greatest(v, 2, NULL)
least(price, x)
k || v || NULL::TEXT
k || 'x' || v + 1
concat(k, NULL, v)
concat_ws('-', k, NULL, v)
'it''s \n ' || k
E'a\tb\\' || k
$$it's$$ || k
'{ ' || '}} {% #} --' || k
k LIKE 'i%'
k NOT LIKE '_' OR k NOT ILIKE 'B'
k LIKE 'i!%' ESCAPE '!'
k NOT LIKE 'i!%' ESCAPE '!'
k SIMILAR TO '[ab]'
k NOT SIMILAR TO '[ab]'
k GLOB '?'
k ~ 't'
k !~ 't'
k ~~ 'a%'
k ^@ 'it'
v IN (1, 2, NULL)
v NOT IN (1, NULL)
'x' IN tags
v = ANY([1, 2])
v BETWEEN 1 AND 3 AND flag
v NOT BETWEEN 1 AND 3
NOT v > 1 AND NOT flag OR v IS NULL
v IS NOT NULL = flag
flag = v IS NOT NULL
flag IS NOT NULL IS NULL
flag IS NOT TRUE
flag IS UNKNOWN
v ISNULL
v NOTNULL
v IS DISTINCT FROM 1
v IS NOT DISTINCT FROM big
v == 1
v != 1
v = '1'
CASE WHEN v > 1 THEN 'big' WHEN v IS NULL THEN NULL ELSE k END
CASE v WHEN 1 THEN price ELSE x END
if(flag, v, -1)
coalesce(v, big, 0)
ifnull(k, 'none')
nullif(v, 1)
try(12 / v)
try(CAST('x' AS INT))
TRY_CAST(k AS INT)
CAST(x AS INT)
CAST(v AS FLOAT)
CAST(v AS DOUBLE PRECISION)
CAST(v AS DECIMAL)
CAST(v AS NUMERIC(5, 1))
CAST(k AS VARCHAR(1))
-v::TEXT::INT
k::BYTEA
'\xAA'::BLOB
abs(v)::UINTEGER
abs(v)::UTINYINT
ts::DATE
ts::TIME
ts::TIMESTAMP WITH TIME ZONE
zoned::TIMESTAMP
TIMESTAMP '2024-01-02 03:04:05'::DATE
DATE '2024-01-01' + v
date(ts)
place::STRUCT(city TEXT, zip BIGINT)
substring(k, 2)
substring(k FROM 2 FOR 2)
substring(k FOR 1)
substr(k, -1, 1)
trim(k, 'a')
trim(BOTH 'a' FROM k)
trim(LEADING 'i' FROM k)
trim(TRAILING FROM k || ' ')
position('t' IN k)
left(k, 1) || right(k, 1)
length(k) + len(tags)
replace(k, 'a', 'b')
split_part(k, '''', 2)
string_split(k, '')
regexp_replace(k, '(.)', '\1\1', 'g')
regexp_extract(k, '(i)(t)', 2)
regexp_matches(k, 'B', 'i')
format('{} {}', k, v)
printf('%d%%', v)
md5(k) || sha256(k)
chr(65 + v)
extract(second FROM ts)
extract('epoch' FROM ts)
extract(DOW FROM day)
date_part('year', zoned)
year(ts) + dayofweek(ts)
date_trunc('minute', ts)
date_trunc('month', day)
date_diff('second', ts, zoned)
strftime(ts, '%Y-%m-%d %-H:%M:%S.%f')
strptime('01/02/2024', '%d/%m/%Y')
epoch_ms(ts) + epoch(ts)
epoch_ms(big)
to_timestamp(v)
make_timestamp(big)
time_bucket(INTERVAL '7 seconds', ts)
ts + INTERVAL '1' DAY
ts + INTERVAL '1.5 hours' - INTERVAL 2 MINUTES
ts + INTERVAL '1 day 2 hours' * 2
ts + INTERVAL (v) SECOND
ts + INTERVAL (v + 1) WEEK
day + INTERVAL 1 HOUR
day - INTERVAL '1' QUARTER
ts - TIMESTAMP '1970-01-01'
'1 hour'::INTERVAL
zoned AT TIME ZONE 'Europe/Oslo'
ts AT TIME ZONE 'Asia/Tokyo' + INTERVAL 1 DAY
current_date > day AND current_timestamp > zoned AND now() > zoned AND localtimestamp > ts
tags[1]
tags[-1]
tags[v]
tags[1:2]
tags[:1]
tags[2:]
k[1:2]
[v, 1, NULL][2]
ARRAY[v, 2]
tags || ['z']
tags @> ['x']
tags <@ ['x']
tags && ['y']
list_sort(tags, 'DESC')
list_sum([v, 1])::BIGINT
array_to_string(tags, ',')
range(v)
generate_series(1, v)
list_filter(tags, lambda tag, i: i > 1 AND Tag IS NOT NULL)
list_transform([place], lambda p: p.zip + v)
list_transform([[1]], lambda a: list_transform(a, lambda b: b + a[1]))
[upper(tag) FOR tag IN tags IF tag <> k]
{'v': v, 'a b': k}
{v: k}.v
struct_pack(v := v + 1, k := 2)
struct_pack(v => k)
struct_insert(place, v := v)
MAP {'a': v, coalesce(k, 'none') || 'x': 2}
map(['a'], [v])['a']
(v, k) = (1, 'a')
row(v, k) IS NULL
(v, k) IN ((1, 'a'), (2, 'b'))
(v,) = row(1)
doc ->> 'a'
doc ->> '$.b.c[1]'
doc ->> 'b.c'
doc -> 'b' -> 'c' ->> 0
(doc ->> 'a')::INT + 1
upper(doc -> 'b')
doc ->> 'a' = '1'
json_extract_string(doc, '/b/c/0')
json_object('k', k)::TEXT
to_json(place)::TEXT
