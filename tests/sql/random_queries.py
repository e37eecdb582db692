"""Seeded queries that have one right answer.

Every step has the columns k, v, w, x and ts, so that any can feed any other. Those hold exact
values. Results that rounding may change are extra columns, which only the last step shows.
"""

from dataclasses import dataclass

from sql.random_tables import KEYED, MOST_EVENTS, TIMED, UNKEYED, UNTIMED

COLUMNS = ("k", "v", "w", "x", "ts")
_ALL = ", ".join(COLUMNS)
_MOST_ROWS = 1500
_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
_TAME = "FILTER (WHERE abs(x) < 2000)"

_RUNNING = ["count(*)", "count(k)", "sum(v)", "min(v)", "max(w)", "count(*) FILTER (WHERE v > w)"]
_INTEGER_AGGREGATES = [
    *_RUNNING,
    *("count(DISTINCT v)", "count(DISTINCT k)", "sum(DISTINCT w)", "count(DISTINCT x)"),
    *("bit_and(v)", "bit_or(w)", "bit_xor(v)", "count_if(v > 1)", "quantile_disc(v, 0.5)"),
    *("bool_and(v > 0)::INT", "bool_or(w = 1)::INT", "max(v) FILTER (WHERE w = 0)"),
    *("first(v ORDER BY ts, v)", "last(w ORDER BY x DESC, w)", "regr_count(v, w)"),
    *("first(v ORDER BY w DESC NULLS FIRST, v DESC)", "arg_max(v, v * 3)"),
]
_SHOWN_AGGREGATES = [
    *("avg(v)", "avg(x)", "avg(DISTINCT v)", "var_pop(v)", f"stddev_samp(x) {_TAME}", "median(v)"),
    *(f"covar_pop(v, x) {_TAME}", "covar_samp(v, w)", "regr_sxy(v, w)", "regr_avgx(v, w)"),
    *("regr_intercept(v, w)", "regr_r2(v, w)", "corr(v, w)", "regr_slope(v, w)"),
    *("quantile_cont(v, 0.25)", "list(v ORDER BY v DESC)", "list(DISTINCT k ORDER BY k)"),
    *("string_agg(v::TEXT, '-' ORDER BY w, v)", "sum(v::DECIMAL(20, 2))"),
]
_PEER_CALLS = [*_RUNNING, "rank()", "dense_rank()", "count(DISTINCT v)", "bit_or(v)"]
_PEER_FRAMES = [
    "RANGE BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "RANGE BETWEEN CURRENT ROW AND CURRENT ROW",
    "GROUPS BETWEEN 1 PRECEDING AND CURRENT ROW",
    "RANGE BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW EXCLUDE GROUP",
]
_TIME_FRAMES = [
    "RANGE BETWEEN INTERVAL 3 SECOND PRECEDING AND CURRENT ROW",
    "RANGE BETWEEN INTERVAL 6 SECOND PRECEDING AND INTERVAL 2 SECOND PRECEDING",
    "RANGE BETWEEN INTERVAL 1 SECOND PRECEDING AND INTERVAL 2 SECOND FOLLOWING",
]
_ROW_CALLS = ["row_number()", "lag(v)", "lag(w, 2, -1)", "lag(v IGNORE NULLS)", "lead(v)"]
_FRAMED_CALLS = [*_RUNNING, "first_value(v)", "last_value(w)", "nth_value(v, 2)"]
_FRAMED_CALLS += ["first_value(w IGNORE NULLS)", "last_value(-v IGNORE NULLS)", "bit_xor(v)"]
_ROW_FRAMES = [
    *["ROWS UNBOUNDED PRECEDING"] * 2,
    "ROWS 2 PRECEDING",
    "ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
]


@dataclass(frozen=True)
class Step:
    name: str
    size: int
    """An estimate of its rows, which keeps joins of joins small."""
    has_times: bool
    """Whether ts is never NULL, as a window needs."""
    shown: tuple[str, ...] = ()


class RandomQuery:
    """`sql` is ours, and `batch_sql` DuckDB's. They differ only in how windows are written."""

    def __init__(self, pick):
        self._pick, self._ours, self._theirs, self._steps = pick, [], [], []
        self.tables = set()
        everything = [*TIMED, UNTIMED, KEYED, UNKEYED]
        self._choices = pick.choice([TIMED, TIMED, (KEYED, UNKEYED), everything, everything])
        last = self._step(pick.choice([1, 2, 2, 2, 3]))
        columns = [*pick.sample(COLUMNS, pick.choice([1, 2, 3, 5, 5])), *last.shown]
        self.sql, self.batch_sql = (
            f"WITH {','.join(steps)}\nSELECT {', '.join(columns)} FROM {last.name}"
            for steps in (self._ours, self._theirs)
        )

    def _step(self, depth):
        if not depth:
            self.tables.add(name := self._pick.choice(self._choices))
            return Step(name, MOST_EVENTS, has_times=True)
        operators = self._operators()
        (operator,) = self._pick.choices(list(operators), list(operators.values()))
        return operator(self._step(depth - 1))

    def _operators(self):
        """Each way to make a step, with its weight."""
        return {
            self._filter: 1,
            self._aggregate: 4,
            self._window: 2,
            self._join: 5,
            self._subquery: 4,
            self._set_operation: 2,
            self._top_n: 3,
            self._over: 3,
            self._unnest: 1,
        }

    def _partner(self, rows):
        """A second input. It is sometimes a step that is already in use."""
        draw = self._pick.random()
        if self._steps and draw < 0.25:
            other = self._pick.choice(self._steps)
        else:
            other = self._step(int(draw > 0.8))
        return other if rows.size * other.size < 4 * _MOST_ROWS else self._step(0)

    def _add(self, sql, size, has_times, shown=(), batch_sql=None):
        step = Step(f"q{len(self._steps)}", size, has_times, shown)
        self._steps.append(step)
        self._ours.append(f"\n  {step.name} AS ({sql})")
        self._theirs.append(f"\n  {step.name} AS ({batch_sql or sql})")
        return step

    def _one(self, *options):
        return self._pick.choice(options)

    def _sometimes(self, text, share=0.3):
        return text if self._pick.random() < share else ""

    def _test(self, table=""):
        v, w, k, x = (f"{table}{name}" for name in "vwkx")
        return self._one(
            f"{v} {self._one(*_COMPARISONS)} {w}",
            f"{v} % 2 = 0",
            f"{k} IS NOT NULL",
            f"({x} > 1 OR {w} IS NULL)",
            f"{w} <> 1",
        )

    def _order(self, columns):
        directions = ("", "", " DESC", " NULLS FIRST", " DESC NULLS FIRST")
        return ", ".join(name + self._one(*directions) for name in columns)

    def _total_order(self, is_by_time):
        """Only identical rows tie, and those can change places unseen."""
        names = self._pick.sample(COLUMNS, len(COLUMNS))
        if is_by_time:
            return "ts, " + self._order(name for name in names if name != "ts")
        return self._order(names)

    def _partition(self):
        return self._one(
            "", "PARTITION BY k", "PARTITION BY k", "PARTITION BY w, k", "PARTITION BY v % 2"
        )

    def _filter(self, rows):
        v = self._one("v", "v + w", "coalesce(v, 0)", "nullif(v, w)", "1::BIGINT")
        sql = f"SELECT k, {v} AS v, w, x, ts FROM {rows.name} WHERE {self._test()}"
        return self._add(sql, rows.size, rows.has_times)

    def _grouped_items(self, keys):
        results = {
            "k": self._one("min(k)", "max(k)"),
            "v": f"({self._one(*_INTEGER_AGGREGATES)})::BIGINT",
            "w": f"({self._one(*_RUNNING)})::BIGINT",
            "x": self._one("sum(x)", "sum(x)", "min(x)", "max(x)", "sum(DISTINCT x)"),
        }
        items = [f"{name if name in keys else sql} AS {name}_" for name, sql in results.items()]
        return ", ".join([*items, f"{self._one(*_SHOWN_AGGREGATES)} AS shown"])

    @staticmethod
    def _renamed(grouped):
        """An alias that is also a column would make HAVING ambiguous."""
        return f"SELECT k_ AS k, v_ AS v, w_ AS w, x_ AS x, ts_ AS ts, shown FROM ({grouped})"

    def _aggregate(self, rows):
        if self._pick.random() < 0.15:
            items = self._one(_ALL, "k, 0::BIGINT AS v, w, NULL::DOUBLE AS x, ts")
            return self._add(f"SELECT DISTINCT {items} FROM {rows.name}", rows.size, rows.has_times)
        keys = self._one([], ["k"], ["k"], ["w"], ["k", "w"], ["x"], ["v"])
        sql = f"SELECT {self._grouped_items(keys)}, max(ts) AS ts_ FROM {rows.name}"
        sql += self._sometimes(f" WHERE {self._test()}", 0.2)
        sql += f" GROUP BY {', '.join(keys)}" if keys else ""
        sql += self._sometimes(f" HAVING {self._one(*_RUNNING)} {self._one('>', '<>')} 1", 0.2)
        return self._add(self._renamed(sql), 10, rows.has_times and bool(keys), ("shown",))

    def _window(self, rows):
        if not rows.has_times:
            return self._aggregate(rows)
        size, slide = self._one((2, 2), (5, 5), (6, 3), (5, 2))
        lengths = f"INTERVAL {slide} SECOND, " * (size != slide) + f"INTERVAL {size} SECOND"
        table = (
            f"{'TUMBLE' if size == slide else 'HOP'}(TABLE {rows.name}, DESCRIPTOR(ts), {lengths})"
        )
        starts = f"make_timestamp((floor(epoch(ts) / {slide})::BIGINT - n) * {slide} * 1000000)"
        batch_table = (
            f"(SELECT *, {starts} AS window_start, window_start + INTERVAL {size} SECOND "
            f"AS window_end, window_end - INTERVAL 1 MILLISECOND AS window_time "
            f"FROM {rows.name}, range(3) r(n) WHERE ts < window_end)"
        )
        bounds = "window_start, window_end, window_time"
        keys = self._one([], ["k"], ["w"])
        sql = f"SELECT {self._grouped_items(keys)}, window_time AS ts_ FROM <windows> "
        sql += f"GROUP BY {', '.join([bounds, *keys])}"
        ranked = f"rank() OVER (PARTITION BY {bounds} ORDER BY count(*) DESC) <= 1"
        sql = self._renamed(sql + self._sometimes(f" QUALIFY {ranked}"))
        ours, theirs = (sql.replace("<windows>", each) for each in (f"TABLE({table})", batch_table))
        return self._add(ours, 30, True, ("shown",), theirs)

    def _link(self):
        """A condition between the tables l and r."""
        equal = self._one(
            *["l.k = r.k"] * 3,
            "l.k IS NOT DISTINCT FROM r.k",
            "l.v = r.w",
            "l.k = r.k AND l.w = r.w",
            "l.v + 1 = r.v",
            "l.x = r.x",
        )
        lower, upper = sorted(self._pick.choices(range(-4, 5), k=2))
        near = self._one(
            f"r.ts BETWEEN l.ts + INTERVAL '{lower}' SECOND AND l.ts + INTERVAL '{upper}' SECOND",
            f"l.ts > r.ts - INTERVAL '{upper + 2}' SECOND "
            f"AND r.ts - INTERVAL '{lower}' SECOND > l.ts",
            "l.ts = r.ts",
        )
        unequal = f"l.v {self._one(*_COMPARISONS[1:])} r.v"
        parts = self._one(*[[equal]] * 3, *[[equal, near]] * 3, [near], [unequal], [equal, unequal])
        extra = self._sometimes(f" AND {self._test(self._one('l.', 'r.'))}", 0.2)
        return " AND ".join(parts) + extra

    def _join(self, rows):
        if rows.size * MOST_EVENTS > 4 * _MOST_ROWS:
            return self._aggregate(rows)
        left, right = self._pick.sample([rows, self._partner(rows)], 2)
        kind = self._one("INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "FULL")
        sources = {name: self._one(f"l.{name}", f"r.{name}") for name in COLUMNS}
        sources |= self._one({"v": "l.v", "w": "r.v"}, {"k": "coalesce(l.k, r.k)"})
        items = ", ".join(f"{source} AS {name}" for name, source in sources.items())
        sql = f"SELECT {items} FROM {left.name} l {kind} JOIN {right.name} r ON {self._link()}"
        sql += self._sometimes(f" WHERE {self._test(self._one('l.', 'r.'))}", 0.2)
        side, keeping = (left, "LEFT") if sources["ts"] == "l.ts" else (right, "RIGHT")
        has_times = side.has_times and kind in ("INNER", keeping)
        return self._add(sql, left.size * right.size // 4, has_times)

    def _subquery(self, rows):
        other = f"{self._partner(rows).name} r"
        linked = f"{other} WHERE {self._link()}"
        inner = self._one(other, f"{other} WHERE {self._test('r.')}", linked, linked)
        negation, comparison = self._one("", "NOT "), self._one(*_COMPARISONS)
        total = self._one("count(*)", "sum(r.v)", "max(r.w)", "count(DISTINCT r.v)", "count(*) + 1")
        value = self._one(
            f"(SELECT {total} FROM {inner})",
            f"(SELECT {total} FROM {inner} HAVING count(*) <> 1)",
            f"(SELECT r.v FROM {inner} ORDER BY {self._order(['r.v'])} LIMIT 1)",
        )
        test = self._one(
            f"{negation}EXISTS (SELECT 1 FROM {linked})",
            f"{negation}EXISTS (SELECT r.w FROM {linked} GROUP BY r.w HAVING count(*) > 1)",
            f"l.v {negation}IN (SELECT r.w FROM {inner})",
            f"l.x {negation}IN (SELECT r.x FROM {inner})",
            f"{negation}l.v {comparison} {self._one('ANY', 'ALL')} (SELECT r.v FROM {inner})",
            f"l.v {comparison} {value}",
        )
        w, rest = self._one(
            ("l.w", f" WHERE {test}"),
            ("l.w", f" WHERE {test}"),
            ("l.w", f" WHERE {test} OR {self._test('l.')}"),
            (f"({test})::BIGINT", ""),
            (f"{value}::BIGINT", ""),
            ("s.v", f", LATERAL (SELECT r.v FROM {linked} ORDER BY r.v DESC LIMIT 2) s"),
        )
        sql = f"SELECT l.k, l.v, {w} AS w, l.x, l.ts FROM {rows.name} l{rest}"
        return self._add(sql, rows.size, rows.has_times)

    def _set_operation(self, rows):
        left, right = self._pick.sample([rows, self._partner(rows)], 2)
        operation = self._one("UNION", "INTERSECT", "EXCEPT") + self._one("", " ALL")
        # Without most columns, the two sides have rows in common.
        few = "k, 1::BIGINT AS v, w, 0.5::DOUBLE AS x, NULL::TIMESTAMP AS ts"
        operation, items = self._one((operation, few), (operation, few), ("UNION ALL", _ALL))
        sql = f"SELECT {items} FROM {left.name} {operation} SELECT {items} FROM {right.name}"
        has_times = items == _ALL and left.has_times and right.has_times
        return self._add(sql, left.size + right.size, has_times)

    def _top_n(self, rows):
        is_by_time = self._pick.random() < 0.3
        ranking = self._one("row_number", "row_number", "rank", "dense_rank")
        order = self._total_order(is_by_time)
        if self._pick.random() < 0.2:
            limit = self._one("LIMIT 1", "LIMIT 5", "LIMIT 4 OFFSET 2", "OFFSET 3", "LIMIT 0")
            sql = f"SELECT {_ALL} FROM {rows.name} ORDER BY {order} {limit}"
            return self._add(sql, rows.size, rows.has_times)
        if ranking != "row_number":
            order = "ts" if is_by_time else self._order(self._one(["v"], ["x"], ["w", "v"]))
        place = f"{ranking}() OVER ({self._partition()} ORDER BY {order})"
        test = self._one("= 1", "= 1", "<= 2", "< 4", "= 2", "BETWEEN 2 AND 3")
        sql = self._one(
            f"SELECT {_ALL} FROM {rows.name} QUALIFY {place} {test}",
            f"SELECT k, v, n AS w, x, ts FROM (SELECT *, {place} AS n FROM {rows.name}) "
            f"WHERE n {test}",
        )
        return self._add(sql, min(rows.size, MOST_EVENTS), rows.has_times)

    def _over(self, rows):
        is_by_time = self._pick.random() < 0.7
        if self._pick.random() < 0.5:
            order = self._total_order(is_by_time)
            framed = [(self._one(*_FRAMED_CALLS), self._one(*_ROW_FRAMES)) for _ in range(5)]
            options = [*((call, "") for call in _ROW_CALLS), *framed]
        else:
            order = "ts" if is_by_time else self._order([self._one("v", "x", "k")])
            frames = _PEER_FRAMES + _TIME_FRAMES * 2 * is_by_time
            framed = [(self._one(*_RUNNING), self._one(*frames)) for _ in range(8)]
            options = [*((call, "") for call in _PEER_CALLS), *framed]
        window = f"{self._partition()} ORDER BY {order}"
        (call, frame), (other, other_frame) = self._pick.sample(options, 2)
        if self._pick.random() < 0.2:
            other = self._one("var_pop(v)", "covar_samp(v, w)", "avg(x)")
        w = f"({call} OVER ({window} {frame}))::BIGINT"
        shown = f"{other} OVER ({window} {other_frame})"
        sql = f"SELECT k, v, w_ AS w, x, ts, shown FROM (SELECT *, {w} AS w_, {shown} AS shown "
        sql += f"FROM (SELECT {_ALL} FROM {rows.name}))"
        return self._add(sql, rows.size, rows.has_times, ("shown",))

    def _unnest(self, rows):
        items = self._one("[v, w]", "range(w % 4)", "CASE WHEN v > 0 THEN [v, NULL, v] END")
        sql = self._one(
            f"SELECT k, unnest({items}) AS v, w, x, ts FROM {rows.name}",
            f"SELECT k, item AS v, w, x, ts FROM {rows.name}, UNNEST({items}) u(item)",
        )
        return self._add(sql, 2 * rows.size, rows.has_times)
