"""A query for each kind of state."""


def windowed(function, lengths, totals="count(*) AS n, sum(v) AS s, max(w) AS m", by="k"):
    partition = " PARTITION BY k" * (function == "SESSION")
    return (
        f"SELECT {by}, window_end, {totals} "
        f"FROM TABLE({function}(TABLE src{partition}, DESCRIPTOR(ts), {lengths})) "
        f"GROUP BY {by}, window_start, window_end"
    )


def ranked(order, limit, table="src"):
    place = f"row_number() OVER (PARTITION BY k ORDER BY {order})"
    return f"SELECT k, v AS n, w AS s FROM (SELECT *, {place} AS r FROM {table}) WHERE r <= {limit}"


def over(calls):
    return f"SELECT k, {calls} FROM src"


SECONDS = "INTERVAL '{}' SECOND".format
PAIRS = "SELECT a.k, a.v AS n, b.w AS s FROM src a"
BY_TIME = "OVER (PARTITION BY k ORDER BY ts"
# Each reads the view `src`, and gives at least k, n and s.
STEPS = {
    "tumble": windowed("TUMBLE", SECONDS(30)),
    "hop": windowed("HOP", f"{SECONDS(10)}, {SECONDS(30)}"),
    "session": windowed("SESSION", SECONDS(9)),
    "window distinct": windowed("TUMBLE", SECONDS(30), "count(DISTINCT v) AS n, sum(w) AS s"),
    "rows of sessions": "SELECT k, v AS n, w AS s, window_end "
    f"FROM TABLE(SESSION(TABLE src PARTITION BY k, DESCRIPTOR(ts), {SECONDS(9)}))",
    "aggregate": "SELECT k, count(*) AS n, sum(x) AS s, max(v) AS m FROM src GROUP BY k",
    "count distinct": "SELECT k, count(DISTINCT v) AS n, sum(w) AS s FROM src GROUP BY k",
    "two aggregates": "SELECT k, max(c) AS n, min(c) AS s FROM "
    "(SELECT k, w, count(*) AS c FROM src GROUP BY k, w) GROUP BY k",
    "distinct": "SELECT DISTINCT k, v AS n, w AS s FROM src",
    "join": f"{PAIRS} JOIN u b ON a.k = b.k AND a.w = b.v",
    "full join": f"{PAIRS} FULL JOIN u b ON a.k = b.k AND a.w = b.v AND a.x < b.x",
    "interval join": f"{PAIRS} LEFT JOIN u b "
    f"ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + {SECONDS(9)}",
    "as of join": f"{PAIRS} ASOF JOIN (SELECT k, ts, minute(ts) AS w FROM u) b "
    "ON a.k = b.k AND a.ts >= b.ts",
    "top n": ranked("v DESC, id", 2),
    "dedup": ranked("id", 1),
    "updating over": over("v AS n, sum(w) OVER (PARTITION BY k) AS s"),
    "over by time": over(
        f"sum(v) {BY_TIME}) AS n, max(w) {BY_TIME} RANGE {SECONDS(9)} PRECEDING) AS s"
    ),
}
